"""Every route of the console and the API, walked with each single permission and with none."""

from io import StringIO
from types import SimpleNamespace
from urllib.parse import urljoin

import pytest
from django.contrib.auth.models import Group, Permission
from django.core.management import call_command
from django.db import transaction
from django.test import Client
from django.urls import URLResolver, get_resolver, reverse
from django.utils import timezone

from sessions_app import engine
from sessions_app.admin.actions import ACTIONS
from sessions_app.engine import search_index
from sessions_app.models import Checkpoint, Delivery, Event, Peer, Runtime, Session, TerminalEvent, Turn
from tests.support.console import CONSOLE, button, listed, said, tags, words
from tests.support.rows import child_turn, ended_turn, failing_hook, outbound, parked_call, user_with, viewer
from tests.test_surface import permission_lines

pytestmark = pytest.mark.no_runtime

PERMISSIONS = [line.split()[1] for line in permission_lines()]
ANYONE = {None, *PERMISSIONS}
APPROVERS = {"approve_call", "deny_call"}
CALL_LISTS = {"view_pendingcall", "answer_call", *APPROVERS}
LISTS = CALL_LISTS | {
    f"view_{name}" for name in ["session", "delivery", "rejectedevent", "outboundcallback", "runtime", "peer"]
}
LONG = "." * 7000  # so that pages cut the value, and link to the whole

# Each word is in one place in the scene, and may be read with these permissions alone.
SECRETS = {
    "the-prompt": {"view_session"},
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


@pytest.fixture
def scene(layover, shop):
    layover.use(shop.agent)
    runtime = Runtime.objects.create(worker="runtime-host", cli_version="1", reported_protocol=3, negotiated_protocol=3)
    peer = Peer.objects.create(name="scout", url="https://peer-host.example")
    session = Session.objects.create(agent="shop", runtime=runtime, metadata={"a": "the-metadata"})
    texts = {"prompt": f"the-prompt{LONG}", "output": f"the-answer{LONG}"}
    ended = Turn.objects.create(session=session, number=1, state="completed", ended_at=timezone.now(), **texts)
    turn = Turn.objects.create(session=session, number=2, state="parked", prompt="Go.")
    Checkpoint.objects.create(session=session, fence=1, piece=b"")
    event = Event.objects.create(session=session, turn=ended, fence=1, type="any", data={"a": f"the-event{LONG}"})

    def made(kind, word, output=None, **fields):
        call = parked_call(
            kind, "refund", ended if output else turn, arguments={"a": f"{word}-arguments{LONG}"}, **fields
        )
        if output:
            TerminalEvent.objects.create(call=call, source="callback", ok=True, output=output + LONG)
        return call

    calls = {
        "settled": made(
            "tool", "settled", "the-handlers-result", state="settled", late_result=f"the-late-result{LONG}"
        ),
        "contested": made("deferred", "settled", "the-winner", state="settled"),
        "approval": made("permission", "approval"),
        "job": made("deferred", "job"),
        "unknown": made("tool", "unknown", state="unknown"),
        "question": parked_call("question", turn=turn, question="the-question", choices=["the-choice"]),
    }
    child_turn(turn, prompt="the-childs-task")
    engine.deliver("key", "unclaimed-body")
    bodies = {"accepted": "accepted-body", "conflict": "accepted-body", "rejected": "rejected-body"}
    deliveries = {
        verdict: Delivery.objects.create(call=calls["contested"], verdict=verdict, body=body + LONG)
        for verdict, body in bodies.items()
    }
    callback = outbound(ended)
    type(callback).objects.update(outcome={"ok": True, "output": f"the-outcome{LONG}", "usage": None})
    rows = {"session": session, "ended": ended, "turn": turn, "failed": ended_turn("failed"), "event": event}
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
        "htmx": [rule(ANYONE)],
        "act": [
            rule(each.permission, name, id=row.pk)
            for name, each in ACTIONS.items()
            for row in rows[each.model.__name__]
        ],
        "value": [
            rule("view_session", "prompt", it.ended.pk),
            rule("view_session", "output", it.ended.pk),
            rule("view_session", "event", it.event.pk),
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
        "pendingcall_change": [rule({"view_pendingcall", *deciders.get(call, ())}, call.pk) for call in it.calls],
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
        "turns": [("post", session, {"add_turn"})],
        "cancel": [("post", session, {"cancel_session"})],
        "retry-turn": [("post", [turn.pk], {"retry_turn"}) for turn in (it.ended, it.failed)],
        "calls": [("get", [], {"view_call"})],
        "call": on_each_call("get", "view_call"),
        **{verb: on_each_call("post", f"{verb}_call") for verb in ("approve", "deny", "answer", "resolve", "extend")},
        "keyed-events": [("post", [], {"deliver_event"})],
        "retry-call": on_each_call("post", "retry_call"),
        "metrics": [("get", [], {"view_session"})],
        "eve-create": [("post", ["shop"], callers)],
        "eve-stream": [("get", ["shop", *session], callers)],
        **{f"eve-{verb}": [("post", ["shop", *session], callers)] for verb in ("follow-up", "cancel", "end", "reset")},
        **{f"callback{route}": [("post", ["guess"], ANYONE)] for route in ("", "-events", "-result", "-failure")},
        **{name: [("get", [], ANYONE)] for name in ("openapi", "reference", "health")},
        "reference-asset": [("get", ["reference.js"], ANYONE)],
    }


def routes(patterns, prefix=""):
    for each in patterns:
        if isinstance(each, URLResolver):
            yield from routes(each.url_patterns, prefix + str(each.pattern))
        else:
            yield prefix + str(each.pattern), each


def leaks(response, permission):
    return [word for word, needs in SECRETS.items() if word in response.text and permission not in needs]


def test_every_route_has_a_rule(scene):
    found = list(routes(get_resolver().url_patterns))
    console = [
        each.name for address, each in found if address.startswith("admin/sessions_app/") or each.name == "app_list"
    ]
    api = [each for _, each in found if each.lookup_str.startswith("sessions_app.api.")]

    assert sorted(str(name).removeprefix("sessions_app_") for name in console) == sorted(console_rules(scene))
    assert sorted(each.name for each in api if "NowhereView" not in each.lookup_str) == sorted(api_rules(scene))


@pytest.mark.parametrize("permission", [None, *PERMISSIONS])
def test_the_console_shows_only_what_the_permission_allows_and_no_dead_link(scene, client, permission):
    client.force_login(user_with(permission))
    faults, visited, to_visit = [], set(), ["/admin/"]
    for name, rules in console_rules(scene).items():
        for args, query, needs in rules:
            address = reverse(f"admin:{'' if name == 'app_list' else 'sessions_app_'}{name}", args=args, query=query)
            response = client.get(address, follow=True)
            if response.status_code not in ([200] if permission in needs else [403, 404]):
                faults.append((address, response.status_code))
            faults += [(address, word) for word in leaks(response, permission)]
            to_visit += [address] * (permission in needs)

    while to_visit:
        if (address := to_visit.pop()) in visited:
            continue
        visited.add(address)
        response = client.get(address, follow=True)
        faults += [(address, response.status_code)] * (response.status_code not in (200, 204))
        if "/admin/" in address and "html" in response.get("Content-Type", ""):
            faults += [(address, word) for word in leaks(response, permission)]
            links = (each.get(name) for _, each in tags(response) for name in ("href", "hx-get", "formaction"))
            ours = (urljoin(address, link).partition("#")[0] for link in links if link and "static/" not in link)
            # A filter is tried on its own, or every combination of them would be.
            to_visit += [
                link for link in ours if "?" not in address or link.partition("?")[0] != address.partition("?")[0]
            ]
        elif "/value/" in address:
            faults += [
                (address, word) for word in leaks(client.get(address, headers={"HX-Request": "true"}), permission)
            ]

    assert faults == []


@pytest.mark.parametrize("permission", [None, *PERMISSIONS])
def test_the_api_gives_only_what_the_permission_allows(scene, api_as, permission):
    api, faults = api_as(user_with(permission)), []
    bodies = {"resolve": {"output": 1}, "extend": {"seconds": 1}, "turns": {"prompt": "Go."}}
    for name, rules in api_rules(scene).items():
        for method, args, needs in rules:
            with transaction.atomic():
                response = getattr(api, method)(reverse(f"layover:{name}", args=args), bodies.get(name, {}))
                transaction.set_rollback(True)
            if (response.status_code == 403) == (permission in needs) or response.status_code == 500:
                faults.append((name, response.status_code))
            faults += [(name, word) for word in leaks(response, permission) if name != "openapi"]

    assert faults == []


@pytest.mark.parametrize(
    "query", ["token__startswith=lcb_", "call__token__gt=l", "url__contains=l", "o=2", "all=", "id=1"]
)
@pytest.mark.parametrize(
    "name", ["session", "turn", "pendingcall", "delivery", "rejectedevent", "outboundcallback", "peer", "hook"]
)
def test_no_list_takes_a_lookup_or_an_order_that_it_does_not_offer(scene, client, name, query):
    client.force_login(viewer())

    response = client.get(f"{CONSOLE}{name}/?{query}")

    assert response.url == f"{CONSOLE}{name}/"
    assert said(response) == [f"This list has no filter or order “{query.partition('=')[0]}”."]


@pytest.mark.parametrize(
    ("permission", "name", "term", "count"),
    [
        ("approve_call", "pendingcall", "sesame", 0),
        ("approve_call", "pendingcall", "cents4711", 1),
        ("view_pendingcall", "pendingcall", "sesame", 0),
        ("view_delivery", "delivery", "sesame", 0),
        ("view_delivery", "delivery", "cents4711", 0),
        ("view_delivery", "delivery", "Refund", 3),
        ("view_outboundcallback", "outboundcallback", "sesame", 0),
        ("view_outboundcallback", "outboundcallback", "lcb_", 0),
        ("view_outboundcallback", "outboundcallback", "127.0.0.1", 1),
    ],
)
def test_a_search_finds_only_by_what_the_user_may_read(scene, client, permission, name, term, count):
    search_index.add_words(scene.session.pk, "sesame")
    for call in scene.calls:
        search_index.add_words(scene.session.pk, "cents4711", call_id=call.pk)
    client.force_login(user_with(permission))

    assert len(listed(client.get(f"{CONSOLE}{name}/", {"q": term}))) == count


def test_one_who_may_only_approve_opens_the_list_and_finds_only_approvals(scene, client):
    client.force_login(user_with("approve_call"))
    page = client.get(f"{CONSOLE}pendingcall/")

    assert [call.pk for call in listed(page)] == [scene.approval.pk]
    assert f"Approved {scene.approval}." in words(client.post(button(page, "approve", scene.approval), follow=True))
    (recent,) = [each["href"] for _, each in tags(client.get("/admin/")) if "/change/" in each.get("href", "")]
    assert "approved" in words(client.get(recent))


def test_the_ready_made_groups_each_do_their_job_and_keep_what_the_host_added(scene):
    call_command("create_groups", stdout=StringIO())
    extra = Permission.objects.get(codename="view_user")
    Group.objects.get(name="Layover viewer").permissions.add(extra)
    call_command("create_groups", stdout=StringIO())

    def can(group):
        (user := user_with()).groups.add(Group.objects.get(name=f"Layover {group}"))
        (client := Client()).force_login(user)
        assert len([each for _, each in tags(client.get(CONSOLE)) if each.get("href", "").count("/") == 4]) >= 8
        return {name for name in ACTIONS if client.get(f"{CONSOLE}session/act/{name}/").status_code != 403}

    assert (can("viewer"), can("approver"), can("operator")) == (
        set(),
        {"approve", "change", "deny", "answer"},
        set(ACTIONS),
    )
    assert extra in Group.objects.get(name="Layover viewer").permissions.all()
