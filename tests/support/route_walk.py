"""A scene with a secret word in each place, and every route with the permissions that open it."""

from types import SimpleNamespace
from urllib.parse import urljoin

from django.db import transaction
from django.http import HttpResponse
from django.urls import reverse
from django.utils import timezone

from sessions_app import engine
from sessions_app.admin.actions import ACTIONS
from sessions_app.agents import Attachment
from sessions_app.engine import files, log
from sessions_app.models import Delegation, Delivery, Peer, Runtime, Session, TerminalEvent, Turn
from sessions_app.models.changed_file import id_of
from tests.support.console import tags
from tests.support.events import add_event
from tests.support.rows import child_turn, ended_turn, failing_hook, outbound, parked_call
from tests.support.snapshots import notice, snapshot
from tests.test_surface import permission_lines

PERMISSIONS = [line.split()[1] for line in permission_lines()]
ANYONE = {None, *PERMISSIONS}
APPROVERS = {"approve_call", "deny_call"}
OPERATORS = {"resolve_call", "extend_call", "retry_call"}
CALL_LISTS = {"view_pendingcall", "answer_call", *APPROVERS, *OPERATORS}
LISTS = CALL_LISTS | {
    f"view_{name}" for name in ["session", "delivery", "rejectedevent", "outboundcallback", "runtime", "peer"]
}
BODIES = {
    "resolve": {"output": 1},
    "extend": {"seconds": 1},
    "turns": {"prompt": "Go."},
    "answer": {"answer": "the-choice"},
}
CHANGED = id_of("the-changed-path")
LONG = "." * 7000  # so that pages cut the value, and link to the whole

# Each word is in one place in the scene, and may be read with these permissions alone.
SECRETS = {
    "the-prompt": {"view_session"},
    "the-file": {"view_session"},
    "the-changed-path": {"view_session"},
    "the-changed-text": {"view_session"},
    "the-folders-notice": {"view_session"},
    "the-answer": {"view_session"},
    "the-metadata": {"view_session"},
    "the-event": {"view_session"},
    "the-late-result": {"view_session"},
    "the-handlers-result": {"view_session", "view_call"},
    "settled-arguments": {"view_session", "view_call", "view_pendingcall"},
    "approval-arguments": {"view_session", "view_call", "view_pendingcall", "extend_call", *APPROVERS},
    "job-arguments": {"view_session", "view_call", "view_pendingcall", "extend_call", "resolve_call"},
    "unknown-arguments": {"view_session", "view_call", "view_pendingcall", "extend_call", "resolve_call", "retry_call"},
    "the-question": {"view_session", "view_call", "view_pendingcall", "extend_call", "answer_call"},
    "the-choice": {"view_session", "view_call", "view_pendingcall", "extend_call", "answer_call"},
    "the-childs-task": {"view_session"},
    "the-hooks-error": {"view_session"},
    "unclaimed-body": {"view_session", "view_delivery"},
    "the-winner": {"view_session", "view_call", "view_delivery"},
    "accepted-body": {"view_session", "view_delivery"},
    "rejected-body": {"view_session", "view_delivery", "view_rejectedevent"},
    "the-outcome": {"view_session", "view_outboundcallback"},
    "runtime-host": {"view_runtime"},
    "peer-host": {"view_peer"},
    "lcb_": {"resolve_call"},
}


def new_scene(tenant="acme", owner=None):
    runtime = Runtime.objects.create(worker="runtime-host", cli_version="1", reported_protocol=3, negotiated_protocol=3)
    peer = Peer.objects.create(name=f"scout-{tenant}", url="https://peer-host.example")
    session = Session.objects.create(agent="shop", runtime=runtime, metadata={"a": "the-metadata"})
    texts = {"prompt": f"the-prompt{LONG}", "output": f"the-answer{LONG}"}
    ended = Turn.objects.create(session=session, number=1, state="completed", ended_at=timezone.now(), **texts)
    turn = Turn.objects.create(session=session, number=2, state="parked", prompt="Go.")
    event = add_event(ended, "any", {"a": f"the-event{LONG}"})

    def made(kind, word, output=None, **fields):
        call = parked_call(
            kind, "refund", ended if output else turn, arguments={"a": f"{word}-arguments{LONG}"}, **fields
        )
        if output:
            TerminalEvent.objects.create(call=call, source="callback", ok=True, output=output + LONG)
        return call

    calls = {
        "settled": made(
            "tool", "settled", "the-handlers-result", state="settled", kept_result=f"the-late-result{LONG}"
        ),
        "contested": made("deferred", "settled", "the-winner", state="settled"),
        "approval": made("permission", "approval"),
        "job": made("deferred", "job"),
        "unknown": made("tool", "unknown", state="unknown"),
        "question": parked_call("question", turn=turn, question="the-question", choices=["the-choice"]),
    }
    child = child_turn(turn, prompt="the-childs-task").session
    Delegation.objects.create(call=parked_call("remote", "scout", turn), peer=peer)
    file = files.new_row(Attachment("the-files-name", b"the-file"), 0, session=session, turn=ended)
    file.save()
    snapshot(session, {"the-changed-path": (None, b"the-changed-text")})
    notice(session, "not_stored", "the-folders-notice")
    engine.deliver("key", "unclaimed-body")
    bodies = {"accepted": "accepted-body", "conflict": "accepted-body", "rejected": "rejected-body"}
    deliveries = {
        verdict: Delivery.objects.create(call=calls["contested"], verdict=verdict, body=body + LONG)
        for verdict, body in bodies.items()
    }
    callback = outbound(ended)
    type(callback).objects.update(outcome={"ok": True, "output": f"the-outcome{LONG}", "usage": None})
    rows = {"session": session, "ended": ended, "turn": turn, "failed": ended_turn("failed"), "event": event}
    for each in (session, child, rows["failed"].session):
        each.metadata, each.owner = each.metadata | {"tenant": tenant}, owner
        each.save()
        log.add_session(each)
        log.add_words(each.pk, "Go.")
    rows |= {"file": file, "child": child}
    rows["hook"] = failing_hook(ended, "the-hooks-error")
    return SimpleNamespace(
        **rows, **calls, **deliveries, calls=calls.values(), callback=callback, runtime=runtime, peer=peer
    )


def console_rules(it):
    """By route: each address as its arguments and query, with the permissions that open it."""

    def rule(needs, *args, **query):
        return args, query, {needs} if isinstance(needs, str) else needs

    rows = {
        "Call": it.calls,
        "Turn": [it.ended, it.turn, it.failed],
        "Session": [it.session],
        "Hook": [it.hook],
        "OutboundCallback": [it.callback],
    }
    shown, deciders = {"view_session", "view_pendingcall"}, {it.approval: APPROVERS, it.question: ["answer_call"]}
    return {
        "app_list": [rule(LISTS, "sessions_app")],
        "session_changelist": [rule("view_session"), rule("view_session", q=it.job.pk)],
        "session_change": [rule("view_session", it.session.pk)],
        "session_add": [rule("add_session")],
        "live": [rule("view_session", it.session.pk)],
        "events": [rule("view_session", it.session.pk, 1)],
        "stream": [rule("view_session", it.session.pk, 1)],
        "attachment": [rule("view_session", it.file.pk)],
        "files": [rule("view_session", it.session.pk)],
        **{name: [rule("view_session", it.session.pk, CHANGED)] for name in ("file", "file_content", "file_diff")},
        "htmx": [rule(ANYONE)],
        "act": [
            rule(each.permission, name, id=row.pk)
            for name, each in ACTIONS.items()
            for row in rows[each.model.__name__]
        ],
        "value": [
            rule("view_session", "prompt", it.ended.pk),
            rule("view_session", "output", it.ended.pk),
            rule("view_session", "event", it.event.key),
            rule("view_session", "late", it.settled.pk),
            rule("view_session", "result", it.settled.pk),
            rule({"view_session", "view_delivery"}, "result", it.contested.pk),
            rule(shown, "arguments", it.settled.pk),
            rule({*shown, *APPROVERS, "extend_call"}, "arguments", it.approval.pk),
            rule({*shown, "extend_call", "resolve_call"}, "arguments", it.job.pk),
            rule(SECRETS["accepted-body"], "body", it.accepted.pk),
            rule(SECRETS["rejected-body"], "body", it.rejected.pk),
            rule(SECRETS["the-outcome"], "outcome", it.callback.pk),
        ],
        "turn_changelist": [rule("view_session")],
        "turn_change": [rule("view_session", it.ended.pk)],
        "hook_changelist": [rule("view_session")],
        "hook_change": [rule("view_session", it.hook.pk)],
        "pendingcall_changelist": [rule(CALL_LISTS)],
        "pendingcall_change": [
            rule({"view_pendingcall", *OPERATORS, *deciders.get(call, ())}, call.pk) for call in it.calls
        ],
        "delivery_changelist": [rule("view_delivery")],
        "delivery_change": [rule("view_delivery", each.pk) for each in (it.accepted, it.conflict, it.rejected)],
        "rejectedevent_changelist": [rule("view_rejectedevent")],
        "rejectedevent_change": [rule("view_rejectedevent", it.rejected.pk), rule(set(), it.conflict.pk)],
        "outboundcallback_changelist": [rule("view_outboundcallback")],
        "outboundcallback_change": [rule("view_outboundcallback", it.callback.pk)],
        "runtime_changelist": [rule("view_runtime")],
        "runtime_change": [rule("view_runtime", it.runtime.pk)],
        "peer_changelist": [rule("view_peer")],
        "peer_change": [rule("view_peer", it.peer.pk)],
    }


def api_rules(it):
    """By route: each request as its method and arguments, with the permissions that are let in."""
    session, callers = [it.session.pk], {"delegate_session", "add_session"}

    def on_each_call(method, needs):
        return [(method, [call.pk], {needs}) for call in it.calls]

    return {
        "sessions": [("get", [], {"view_session"}), ("post", [], {"add_session"})],
        "session": [("get", session, {"view_session"})],
        "events": [("get", session, {"view_session"})],
        "messages": [("get", session, {"view_session"})],
        "attachment": [("get", [it.file.pk], {"view_session"})],
        **{name: [("get", session, {"view_session"})] for name in ("files", "folder-notices")},
        **{name: [("get", [*session, CHANGED], {"view_session"})] for name in ("file-content", "file-diff")},
        "usage": [("get", [], {"view_session"})],
        "turns": [("post", session, {"add_turn"})],
        "cancel": [("post", session, {"cancel_session"})],
        "retry-turn": [("post", [turn.pk], {"retry_turn"}) for turn in (it.ended, it.failed)],
        "stream": [("get", [it.ended.pk], {"view_session"})],
        **{name: [("post", ["shop"], ANYONE)] for name in ("chat", "copilotkit")},
        "calls": [("get", [], {"view_call"})],
        "call": on_each_call("get", "view_call"),
        **{verb: on_each_call("post", f"{verb}_call") for verb in ("approve", "deny", "answer", "resolve", "extend")},
        "keyed-events": [("post", [], {"deliver_event"})],
        "retry-call": on_each_call("post", "retry_call"),
        "metrics": [("get", [], {"view_session"})],
        "a2a": [("post", ["shop"], callers)],
        "a2a-card": [("get", ["shop"], ANYONE)],
        "eve-create": [("post", ["shop"], callers)],
        "eve-stream": [("get", ["shop", *session], callers)],
        **{f"eve-{verb}": [("post", ["shop", *session], callers)] for verb in ("follow-up", "cancel", "end", "reset")},
        **{
            f"callback{route}": [("post", ["guess"], ANYONE)]
            for route in ("", "-events", "-result", "-failure", "-a2a")
        },
        **{name: [("get", [], ANYONE)] for name in ("openapi", "reference", "health")},
        "reference-asset": [("get", ["reference.js"], ANYONE)],
    }


def console_address(name, args, query):
    return reverse(f"admin:{'' if name == 'app_list' else 'sessions_app_'}{name}", args=args, query=query)


def read_whole(response):
    """A stream's body is made as it is read."""
    if not response.streaming:
        return response
    return HttpResponse(b"".join(response), status=response.status_code, headers=response.headers)


def crawl(client, to_visit):
    """Yields each address that links lead to, with its response."""
    visited = set()
    while to_visit:
        if (address := to_visit.pop()) in visited:
            continue
        visited.add(address)
        yield address, (response := read_whole(client.get(address, follow=True)))
        if "/admin/" in address and "html" in response.get("Content-Type", ""):
            links = (each.get(name) for _, each in tags(response) for name in ("href", "hx-get", "formaction"))
            ours = (urljoin(address, link).partition("#")[0] for link in links if link and "static/" not in link)
            # A filter is tried on its own, or every combination of them would be.
            to_visit += [
                link for link in ours if "?" not in address or link.partition("?")[0] != address.partition("?")[0]
            ]
        elif "/value/" in address:
            yield address, client.get(address, headers={"HX-Request": "true"})


def tried(api, name, method, args, body=None):
    """The response to a request whose changes are undone."""
    with transaction.atomic():
        response = getattr(api, method)(reverse(f"layover:{name}", args=args), body or BODIES.get(name, {}))
        response = read_whole(response)
        transaction.set_rollback(True)
    return response
