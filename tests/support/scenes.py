"""One of everything that the console shows, with the same text in every field that outsiders control."""

from datetime import timedelta

from django.utils import timezone

from sdk_bridge.copilot.errors import PROTOCOL_REFUSED
from sessions_app import engine
from sessions_app.models import (
    Caller,
    Checkpoint,
    Delegation,
    Delivery,
    Notification,
    OutboundCallback,
    Peer,
    Runtime,
    Session,
    TerminalEvent,
    Turn,
)
from sessions_app.models.changed_file import id_of
from tests.support.events import add_event

from .rows import child_turn, failing_hook, parked_call, timer, worker
from .snapshots import UNSTORED, notice, snapshot


def one_of_everything(text="text"):
    """Returns the address of every page, relative to the console's."""
    now = timezone.now()
    runtime = Runtime.objects.create(worker=text, cli_version="1.0.102", reported_protocol=3, negotiated_protocol=3)
    refusal = {"refusal": f"No: {text}", "refusal_code": PROTOCOL_REFUSED}
    refused = Runtime.objects.create(worker=text, cli_version=text, reported_protocol=text, **refusal)
    peer, _ = Peer.objects.get_or_create(
        name=text[:64], url=f"https://far.example/{text}", protocol_name="eve", refusal=text
    )
    worker(text)
    session = Session.objects.create(agent="shop", runtime=runtime, metadata={text: text})
    Caller.objects.create(session=session, identity="0", name=text, protocol_name="eve", protocol=3, dialects=["turn"])
    done = Turn.objects.create(
        session=session, number=1, state="failed", prompt=text, output=text, error=text, ended_at=now
    )
    turn = Turn.objects.create(session=session, number=2, state="parked", prompt=text)
    Checkpoint.objects.create(session=session, fence=1, piece=b"", resume_seconds=0.04)
    for kind in ("assistant.turn_start", "assistant.message", "session.truncation", text):
        data = {"content": text, "toolRequests": [{"name": text}]}
        add_event(turn, kind, data)

    fields = {"name": text, "arguments": {text: text}}
    settled = parked_call(turn=done, state="settled", kept_result=text, created_at=now - timedelta(days=2), **fields)
    TerminalEvent.objects.create(call=settled, source="callback", ok=False, output=text, actor=text)
    approval = parked_call("permission", turn=turn, **fields)
    unknown = parked_call("tool", turn=turn, state="unknown", **fields)
    soon = {"deadline": now + timedelta(minutes=20), "created_at": now - timedelta(hours=9)}
    remote = parked_call("remote", turn=turn, **fields, **soon)
    Delegation.objects.create(call=remote, peer=peer, remote_session_id=text, last_error=text)
    links = ["javascript:alert(1)", "https://sign-in.example/go"]
    Notification.objects.create(call=remote, status="input_required", type=text, data={"message": text, "urls": links})
    conflict = Delivery.objects.create(call=settled, verdict="conflict", dialect="envelope", body=text)
    rejected = Delivery.objects.create(call=remote, verdict="rejected", reason=text, status=text, body=text)
    url, outcome = "https://caller.example/eve/v1/callback/their-token", {"ok": False, "output": text, "usage": None}
    names = {"call_id": text, "subagent_name": text, "protocol_name": "eve", "dialects": ["turn"]}
    outbound = OutboundCallback.objects.create(
        turn=done, state="refused", url=url, outcome=outcome, give_up_at=now, **names
    )
    outbound.tries.create(dialect="turn", answer=text)
    asked = parked_call("question", turn=turn, question=text, choices=[text, "No"], **fields)
    sleeping, hook = timer(now + timedelta(days=3), turn), failing_hook(done, text)
    parked_call("event", turn=child_turn(turn, prompt=text), key=(key := "".join(filter(str.isprintable, text))[:200]))
    engine.deliver(f"{key}!", text)
    changes = {text: (b"same\nold\n", f"same\n{text}".encode()), "gone": (b"", None), "huge": (None, UNSTORED)}
    snapshot(session, changes, base_commit="a" * 40, commit="b" * 40)
    notice(session, "not_stored", text)

    lists = ["session", "pendingcall", "delivery", "rejectedevent", "runtime", "peer", "outboundcallback"]
    rows = [session, approval, conflict, rejected, refused, peer, outbound]
    return [
        "",
        *(f"{name}/" for name in lists),
        *(f"{name}/{row.pk}/change/" for name, row in zip(lists, rows, strict=True)),
        f"session/{session.pk}/events/2/",
        f"session/{session.pk}/files/",
        f"session/{session.pk}/files/{id_of(text)}/",
        "session/add/",
        f"session/act/deny/?id={approval.pk}",
        f"session/act/resolve/?id={unknown.pk}",
        f"session/act/extend/?id={remote.pk}",
        f"session/act/cancel/?id={turn.pk}",
        f"session/act/change/?id={approval.pk}",
        "turn/",
        "hook/",
        f"delivery/{Delivery.objects.last().pk}/change/",
        f"session/act/answer/?id={asked.pk}",
        f"session/act/wake/?id={sleeping.pk}",
        f"session/act/skip-hook/?id={hook.pk}",
    ]
