"""Rows made directly, for tests of the doors that need no runtime."""

import uuid
from datetime import timedelta

from django.apps import apps
from django.contrib.auth.models import Permission, User
from django.core.serializers import serialize
from django.db import transaction
from django.db.models import F
from django.utils import timezone

from sessions_app.declarations import registry
from sessions_app.engine.calls.policy import NO_TOOL, Policy
from sessions_app.engine.db.leases import Lease
from sessions_app.engine.db.statements import START_CALL
from sessions_app.engine.jobs.base import job_types
from sessions_app.engine.requirements import ANY_TOOL
from sessions_app.models import Call, Delegation, Entry, Hook, OutboundCallback, Runtime, Session, Turn, Worker
from sessions_app.models.work import in_seconds
from sessions_app.origins.watched.models import WatchedCall, WatchedServer, WatchedSession
from sessions_app.redaction import new_token


def parked_call(kind="deferred", name="build", turn=None, **fields):
    turn = turn or Turn.objects.create(
        session=Session.objects.create(agent="shop"), number=1, state="parked", prompt="Go."
    )
    agent = registry.find_declaration(turn.session.agent)
    is_of_tool = not (fields.get("builtin") or fields.get("parent"))
    policy = Policy.of_tool(agent and agent.described_tool(name)) if is_of_tool else NO_TOOL
    defaults = {
        **vars(policy),
        "arguments": {},
        "token": new_token() if kind in ("deferred", "remote") else None,
        "deadline": timezone.now() + timedelta(days=2),
        "request_id": str(uuid.uuid4()),
        "tool_call_id": "call_1",
        "number": turn.calls.count() + 1,
    }
    call = Call.objects.create(session=turn.session, turn=turn, kind=kind, name=name, **defaults | fields)
    Entry.of_call(call, Entry.Kind.CALL_OPENED, created_at=call.created_at).save()
    return call


def recorded_call():
    """A tool's call in a watched session."""
    call = parked_call("tool", origin="watched", deadline=None)
    Session.objects.filter(pk=call.session_id).update(origin="watched", remote_id="theirs")
    runtime = Runtime.objects.create(worker="", negotiated_protocol=3)
    server = WatchedServer.objects.create(name=str(call.pk), runtime=runtime)
    WatchedSession.objects.create(server=server, remote_id="theirs", session=call.session)
    WatchedCall.objects.create(call=call, mode="recorded")
    return fresh(call)


def remote_call(**delegation):
    call = parked_call("remote", "scout", arguments={"message": "Hi."})
    Delegation.objects.create(call=call, **delegation)
    return call


def child_turn(parent_turn=None, state="parked", **fields):
    """Of a child session, under a new call of its parent."""
    call = parked_call("agent", "scout", parent_turn, arguments={"message": "Look."})
    family = {"parent_call": call, "parent": call.session, "root_id": call.session.root_id or call.session_id}
    session = Session.objects.create(agent="scout", **family)
    return Turn.objects.create(session=session, number=1, state=state, **{"prompt": "Look."} | fields)


def timer(wakes_at, turn=None):
    return parked_call("timer", "sleep", turn, wakes_at=wakes_at, deadline=wakes_at)


def failing_hook(turn, last_error="ValueError"):
    due_at = timezone.now() + timedelta(minutes=1)
    fields = {"name": "on_finished", "number": 1, "attempts": 3, "last_error": last_error, "due_at": due_at}
    return Hook.objects.create(session=turn.session, turn=turn, task="layover.run_hook", serial_key="hooks", **fields)


def ended_turn(state="completed", ended_at=None):
    session = Session.objects.create(agent="shop", created_at=(ended_at := ended_at or timezone.now()))
    return Turn.objects.create(session=session, number=1, state=state, prompt="Go.", ended_at=ended_at)


def outbound(turn, url="http://127.0.0.1:0", **fields):
    names = {"call_id": "theirs", "subagent_name": "shop", "protocol_name": "eve", "dialects": ["envelope"]}
    if turn.ended_at:
        fields |= {"state": "sending", "outcome": {"ok": True, "output": "Done.", "usage": None}}
    return OutboundCallback.objects.create(turn=turn, url=f"{url}/eve/v1/callback/{new_token()}", **names | fields)


def worker(name, **fields):
    """One that reads every queue, and declares the agent `shop` with any tool and a hook."""
    declared = {"tasks": list(job_types()), "agents": {"shop": {ANY_TOOL: {}, "hook on_finished": {}}}}
    return Worker.objects.update_or_create(name=name, defaults=declared | fields)[0]


def fresh(row):
    return type(row).objects.get(pk=row.pk)


def lease_on(row, **fields):
    """As a worker takes it, also from one that holds it now."""
    rows, leased = (
        type(row).objects.filter(pk=row.pk),
        {"due_at": None, "woken_at": None, "lease_until": in_seconds(20)},
    )
    with transaction.atomic():
        rows.update(fence=F("fence") + 1, attempts=F("attempts") + 1, **leased, **fields)
        return Lease(rows.get())


def user_with(*codenames, staff=True):
    user = User.objects.create_user(f"user-{uuid.uuid4().hex[:6]}", is_staff=staff)
    user.user_permissions.set(Permission.objects.filter(content_type__app_label="sessions_app", codename__in=codenames))
    return user


def viewer():
    return user_with(*Permission.objects.filter(codename__startswith="view_").values_list("codename", flat=True))


def everything_stored():
    return "".join(serialize("json", model.objects.all()) for model in apps.get_app_config("sessions_app").get_models())


def claim(call_id):
    """Start a due call, as a worker does."""
    return Lease.take(Call, call_id, START_CALL)
