"""The migrations that complete what release 1 stored, on rows that the two stored databases do not have."""

import uuid
from datetime import timedelta
from typing import Annotated

import pydantic
import pytest
from django.core.management import CommandError
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.utils import timezone

from sdk_bridge.copilot.errors import ProtocolMismatch
from sdk_bridge.providers.errors import http_error
from sessions_app import engine
from sessions_app.agents import RemoteAgent, tool
from sessions_app.declarations import registry
from sessions_app.models import (
    Call,
    Delegation,
    Hook,
    MetadataValue,
    OutboundCallback,
    Runtime,
    SearchEntry,
    Session,
    Turn,
    Worker,
)
from tests.support import database
from tests.support.console import CONSOLE, listed
from tests.support.rows import remote_call
from tests.support.shop import agent_with, past

from .release_2 import LAST_MIGRATION

pytestmark = [pytest.mark.usefixtures("transactional_db"), pytest.mark.both_databases, pytest.mark.full]

MONTH = timedelta(days=30)


@tool(needs_approval=True, deferred=True, idempotent=True, deadline=MONTH)
def ship(sender: Annotated[str, pydantic.Field(alias="from")], count: int) -> None: ...


def migrate(target=None):
    executor = MigrationExecutor(connection)
    state = executor.migrate([("sessions_app", target)] if target else executor.loader.graph.leaf_nodes("sessions_app"))
    return lambda model: state.apps.get_model("sessions_app", model).objects


@pytest.fixture
def old():
    """The managers of release 2's models, on its tables."""
    yield migrate(LAST_MIGRATION)
    database.empty()
    migrate()


def turn_in(old, prompt="Go.", **session):
    session = old("Session").create(agent="shop", **session)
    return old("Turn").create(session=session, number=1, state="parked", prompt=prompt)


def call_in(old, kind="permission", name="ship", **fields):
    """A call as release 1 wrote it, with no policy."""
    turn, deadline = turn_in(old), timezone.now() + MONTH
    fields = {"request_id": "r", "tool_call_id": "c", "deadline": deadline, "arguments": {}, **fields}
    return old("Call").create(session=turn.session, turn=turn, number=1, kind=kind, name=name, **fields).pk


def test_stored_calls_are_shown_to_their_owner_only_if_they_would_be_now(old):
    turn = turn_in(old, owner_id=1)
    made = [
        ("look", "tool", "a", "staff"),
        ("score", "tool", "b", "staff"),
        ("close", "permission", "c", "owner"),
        ("close", "tool", "c", "staff"),
        ("locate", "client", "d", "staff"),
    ]
    for number, (name, kind, request, approver) in enumerate(made):
        fields = {"name": name, "kind": kind, "request_id": request, "approver": approver, "state": "settled"}
        old("Call").create(session=turn.session, turn=turn, number=number, tool_call_id="c", deadline=past(), **fields)

    with registry.registered(agent_with(tool(name="look", shown=True)(lambda: 1), tool(name="score")(lambda: 1))):
        migrate()

    assert [call.name for call in Call.objects.filter(tool_shown=False)] == ["score"]


@pytest.mark.parametrize(("is_refused", "words"), [(False, "The turn failed."), (True, "The cause.")])
def test_a_stored_failure_reaches_its_remote_caller_in_an_owners_words(old, is_refused, words):
    turn = turn_in(old)
    old("Turn").update(state="failed", error="The cause.", is_refused=is_refused, ended_at=past())
    outcome = {"ok": False, "output": {"code": "SESSION_FAILED", "message": "The cause."}, "usage": None}
    old("OutboundCallback").create(turn=turn, state="given_up", dialects=["turn"], outcome=outcome)

    migrate()

    callback = OutboundCallback.objects.get()
    assert (callback.outcome["output"], callback.turn.error) == (outcome["output"] | {"message": words}, "The cause.")


def test_open_calls_get_the_policy_and_the_aliases_of_their_tools(old):
    approval = call_in(old, arguments={"sender": "ada", "count": 1})
    with_policy = call_in(old, arguments={"sender": "bo", "count": 2}, tool_kind="tool", tool_idempotent=False)
    built_in = call_in(old, name="bash", builtin=True)
    configured = call_in(old, name="from_configure", tool_kind="tool", tool_idempotent=False)
    malformed = call_in(old, arguments="no object")
    settled = call_in(old, arguments={"sender": "cy"}, state="settled")

    with pytest.raises(CommandError, match="the agent shop: 4 open, such as in the session"):
        migrate()
    with (
        registry.registered(agent_with()),
        pytest.raises(CommandError, match="the tool ship of the agent shop: 2 open"),
    ):
        migrate()
    assert old("Call").filter(tool_idempotent=None).count() == 4
    with registry.registered(agent_with(ship)):
        migrate()
    for call in (approval, built_in):
        engine.approve(call)

    def stored(call):
        calls = Call.objects.filter(turn__calls=call)
        return list(calls.values_list("kind", "tool_kind", "tool_idempotent", "tool_time_limit", "arguments"))

    assert stored(approval) == [
        ("permission", "deferred", True, MONTH, {"from": "ada", "count": 1}),
        ("deferred", "deferred", True, MONTH, {"from": "ada", "count": 1}),
    ]
    assert stored(with_policy) == [("permission", "tool", False, None, {"from": "bo", "count": 2})]
    assert stored(built_in) == [("permission", "", False, None, {})]
    assert stored(configured) == [("permission", "tool", False, None, {})]
    assert stored(malformed) == [("permission", "deferred", True, MONTH, "no object")]
    assert stored(settled) == [("permission", "", False, None, {"sender": "cy"})]


def test_what_older_processes_left_on_newer_tables_is_mended(old):
    missed, indexed = turn_in(old, "Quince?", metadata={"tenant": "acme"}), turn_in(old, "Pear.")
    old("SearchEntry").create(session=indexed.session, words=" shop pear ")
    old("Hook").create(session=indexed.session, turn=indexed, number=1, name="on_finished")
    old("SearchEntry").create(session_id=(deleted := uuid.uuid4()), words=" gone ")
    old("MetadataValue").create(session_id=deleted, digest="gone")
    old("Hook").create(session_id=deleted, turn_id=deleted, number=1, name="on_finished")
    old("Worker").create(name="old")

    migrate()

    assert list(SearchEntry.objects.order_by("words").values_list("session", "turn", "words")) == [
        (indexed.session_id, indexed.pk, " pear "),
        (missed.session_id, missed.pk, " quince "),
        (indexed.session_id, None, " shop "),
        (missed.session_id, None, " shop acme "),
    ]
    assert Session.objects.with_metadata(tenant="acme").get().pk == MetadataValue.objects.get().session_id
    assert Hook.objects.get().turn_id == indexed.pk
    assert Worker.objects.values_list("tasks", "agents", "threads", "busy").get() == ([], {}, 0, 0)


def test_stored_failures_get_codes_that_tell_their_causes_apart(old):
    def failed(error):
        turn = turn_in(old)
        old("Turn").filter(pk=turn.pk).update(state="failed", error=error, ended_at=timezone.now())
        return turn

    def answer(status, message):
        error = http_error(status, {}, message)
        error.host = "api.anthropic.com"
        return error

    unpaid, mismatch = answer(400, "Your credit balance is too low."), ProtocolMismatch(2, 3, 9, "9.0")
    causes = [
        [f"Agent shop: {unpaid}", f"Agent shop: {answer(402, 'Pay up.')}"],
        [str(mismatch)],
        [f"Agent shop: {answer(401, f'No. Request {uuid.uuid4()}')}" for _ in range(3)],
        [f"Agent shop: {answer(403, f'No. Request {uuid.uuid4()}')}"],
        [f"Gave up after {count} attempts: KeyError: 'tenant'" for count in (3, 5)],
        ["The model answered HTTP 401: No."],
        ["The model answered HTTP 404: No."],
    ]
    turns = [[failed(error).pk for error in errors] for errors in causes]
    retrying = turn_in(old, last_error="KeyError: 'tenant'")
    old("Hook").create(session=retrying.session, turn=retrying, number=1, last_error="Its worker died or froze.")
    old("Runtime").create(worker="old", refusal=str(mismatch))

    migrate()

    codes = [
        Turn.objects.filter(pk__in=ids).values_list("error_code", flat=True).order_by().distinct().get()
        for ids in turns
    ]
    assert (len(set(codes)), codes[:2]) == (len(causes), [unpaid.error_code, mismatch.error_code])
    assert Session.objects.get(pk=retrying.session_id).last_error_code == codes[4]
    assert (Hook.objects.get().last_error_code, Runtime.objects.get().refusal_code) == ("worker_died", codes[1])
    assert Turn.objects.get(pk=retrying.pk).error_code == ""


def test_stored_words_and_the_names_of_stored_files_lead_to_their_turns(old, admin_client):
    first, other = turn_in(old, "Quince?", metadata={"tenant": "acme"}), turn_in(old, "Pear.")
    second = old("Turn").create(session=first.session, number=2, prompt="Plum, for Acme.")
    fields = {"session": first.session, "number": 1}
    job = old("Call").create(
        **fields, turn=second, kind="tool", state="settled", arguments={}, deadline=timezone.now(), tool_call_id="c"
    )
    old("StoredAttachment").create(**fields, turn=first, name="invoice-12.pdf", size=0, content=b"")
    old("StoredAttachment").create(**fields, call=job, name="ledger.csv", size=0, content=b"")
    old("SearchEntry").create(session=first.session, words=" shop acme quince plum interjection ")
    old("SearchEntry").create(session=first.session, call=job, words=" export ")

    migrate()

    def turns(term):
        return {turn.pk for turn in listed(admin_client.get(f"{CONSOLE}turn/", {"q": term}))}

    assert (turns("quince invoice-12.pdf"), turns("plum ledger.csv export")) == ({first.pk}, {second.pk})
    assert (turns("acme interjection"), turns("pear")) == ({first.pk, second.pk}, {other.pk})


@pytest.mark.full
def test_delegations_get_their_states():
    expected = {
        remote_call(due_at=past()).pk: "unsent",
        remote_call(remote_session_id="far").pk: "started",
        remote_call(remote_session_id="far", due_at=past()).pk: "ending",
        remote_call(remote_session_id="far", lease_until=past()).pk: "ending",
        remote_call(remote_session_id="far").pk: "ended",
        remote_call().pk: "ended",
    }
    for delegation in Delegation.objects.filter(pk__in=list(expected)[2:]):
        delegation.call.move("settled")

    migrate("0002_gateway")
    with registry.registered(agent_with(RemoteAgent("scout", description="-", url="http://127.0.0.1:0"))):
        migrate()

    assert dict(Delegation.objects.values_list("pk", "state")) == expected
