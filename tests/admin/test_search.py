import logging
import re
import uuid
from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection

from sdk_bridge.remote import Outcome, RemoteFile
from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.admin import search
from sessions_app.agents import Attachment, tool
from sessions_app.engine.calls.create import create_call
from sessions_app.engine.calls.handler_results import as_result, store_returned
from sessions_app.engine.calls.plan import CallPlan
from sessions_app.engine.turns import end_turn
from sessions_app.features.remote.results import settle_with
from sessions_app.models import (
    Delegation,
    Delivery,
    MetadataValue,
    OutboundCallback,
    Peer,
    Runtime,
    SearchEntry,
    Session,
    Turn,
)
from sessions_app.origins.watched.models import WatchedServer
from tests.support.console import CONSOLE, listed
from tests.support.rows import parked_call, remote_call, user_with
from tests.support.scenes import one_of_everything
from tests.support.shop import agent_with, post

pytestmark = [pytest.mark.usefixtures("db"), pytest.mark.both_databases]
no_runtime = pytest.mark.no_runtime


@pytest.fixture
def story(layover, shop):
    """A session with two parallel calls, beside one that shares none of its words."""
    agent = layover.use(shop.agent)
    engine.start_session(agent, "Something else, on order 40.", metadata={"tenant": "globex"})
    metadata = {"tenant": "Acme", "tags": ["vip", 7001]}
    session = engine.start_session(agent, "Wo ist die STRASSE? Order 4, ÉCLAIR, 返金してください", metadata=metadata)
    end_turn(session.turns.get(), Turn.State.FAILED, output="A **parcel**\nwas lost", error="Quota exhausted.")
    turn = engine.send_prompt(session, "Second thoughts \0 \ud800")
    for number, city in enumerate(["Lisbon", "Oslo"]):
        create_call(turn, CallPlan("deferred", f"request-{number}", "call", "issue_refund", {"to": {"city": city}}))
        Delivery.objects.create(call=turn.calls.last(), verdict="rejected", status="working")
    return session


def found(get, name, term):
    return [row.pk for row in listed(get(f"{name}/", q=term))]


@no_runtime
@pytest.mark.parametrize("limits", [{}, {"RARE": -1}, {"COMMON": 0}], ids=["rare", "neither", "common"])
def test_words_find_their_session_on_every_list_in_any_letter_case(story, get, monkeypatch, limits):
    for name, value in limits.items():
        monkeypatch.setattr(search, name, value)
    terms = ["straße", "éclair", "ACME", "vip 7001", "Refund", "issue_refund", "parc", "quota", "order 4", "返金"]

    for term in [*terms, '"thoughts"', "eclair", "tenant=acme", "acme refund lost"]:
        assert found(get, "session", term) == [story.pk], term
        assert [len(found(get, name, term)) for name in ("pendingcall", "delivery")] == [2, 2], term
    for term in ["acme globex", "700", "tenant", "cme", "%", "_", "z'z", "z:*", "\\", "!&|", "x" * 5000]:
        assert found(get, "session", term) == [], term


@no_runtime
def test_parallel_calls_are_found_and_told_apart_by_their_arguments_and_ids(story, get, read):
    lisbon, oslo = story.calls.all()

    for term in ("oslo", "acme OSLO", oslo.pk, str(oslo), str(oslo.pk)[:8].upper(), "request-1"):
        assert found(get, "pendingcall", term) == [oslo.pk], term
        assert found(get, "rejectedevent", term) == [oslo.deliveries.get().pk], term
    assert all(str(each) in read(page) for each in (lisbon, oslo) for page in ("pendingcall/", "delivery/"))
    assert found(get, "delivery", str(lisbon.deliveries.get())) == [lisbon.deliveries.get().pk]
    assert len(found(get, "delivery", "Working")) == 2


def test_any_id_leads_to_its_row_in_its_session(get):
    one_of_everything("far-away-id")
    parked_call()
    remote = Delegation.objects.get().call
    OutboundCallback.objects.update(call_id="their-call")
    places = {
        "": [remote.session_id, remote.session, remote.session_id.hex],
        "?turn=2": [remote.turn_id],
        "?turn=1": ["their-call"],
        f"?call={remote.pk}": [remote.pk, str(remote.pk)[:8].upper(), remote, remote.request_id, "far-away-id"],
    }

    for place, terms in places.items():
        for term in terms:
            assert get("session/", q=f" {term} ").url.endswith(f"{remote.session_id}/change/{place}"), term
    assert len(found(get, "pendingcall", remote.turn_id)) == remote.turn.calls.count() == 6
    assert found(get, "outboundcallback", remote.session) == [OutboundCallback.objects.get().pk]


def opened(get, term):
    """The number of the turn that each found session's link opens, or "" for none."""
    return re.findall(
        r'<th class="field-session"><a href="[^"]*?(?:[?&;]turn=(\d+)[^"]*)?"', get("session/", q=term).text
    )


@no_runtime
def test_words_lead_to_the_turn_that_has_them(story, get):
    engine.send_prompt(story, "Another order.")
    turns = {"parcel": [1], "oslo": [2], "acme thoughts": [2], "order 4": [1], "order": [3, 1], "acme": [3, 2, 1]}

    for term, numbers in turns.items():
        assert [turn.number for turn in listed(get("turn/", q=term)) if turn.session == story] == numbers, term
    assert [opened(get, f"acme {term}")[0] for term in turns] == ["1", "2", "2", "1", "3", ""]
    assert (opened(get, "lost parcel oslo"), found(get, "turn", "lost parcel oslo")) == (["1"], [])


def test_each_line_of_the_log_leads_to_the_narrowest_row_that_it_names(layover, shop, get, caplog):
    with caplog.at_level(logging.INFO, "layover"):
        turn = layover.run(shop.agent, call("look", value="a"), "Done.")
    look, other = turn.calls.get(), parked_call(turn=engine.send_prompt(turn.session, "More."))
    settled, ended = (
        next(line for line in caplog.text.splitlines() if word in line) for word in ("Settled", "turn is")
    )
    places = {
        "": [
            f"session={turn.session_id}",
            f"session={str(turn.session_id)[:8]} It",
            f"session={turn.session_id} call=None",
        ],
        "?turn=1": [f"turn={turn.pk}", ended],
        f"?call={look.pk}": [f"call={look.pk}", settled, f"https://ops.example/api/v1/calls/{look.pk}/approve"],
    }

    for place, terms in places.items():
        for term in terms:
            assert get("session/", q=term).url.endswith(f"{turn.session_id}/change/{place}"), term
    assert found(get, "turn", settled) == found(get, "turn", ended) == [turn.pk]
    assert (found(get, "pendingcall", f"session={turn.session_id}"), found(get, "pendingcall", settled)) == (
        [other.pk],
        [],
    )
    assert found(get, "session", f"session={uuid.uuid4()} The turn is completed.") == []


def test_a_line_about_a_watched_server_finds_it_and_its_sessions(get):
    runtime = Runtime.objects.create(worker="", refusal="Down.")
    WatchedServer.objects.create(name="prod", runtime=runtime)
    watched, _ = parked_call().session, parked_call()
    Session.objects.filter(pk=watched.pk).update(agent="prod", remote_id=(remote_id := str(uuid.uuid4())))
    line = "WARNING layover server=prod It cannot be watched: Connection refused."

    assert (found(get, "runtime", line), found(get, "session", line)) == ([runtime.pk], [watched.pk])
    assert str(watched.pk) in get("session/", q=f"server=prod The session {remote_id!r} could not be read").url


def test_a_files_name_leads_to_its_turn(layover, get, client):
    @tool
    def export() -> Attachment:
        return Attachment("ledger_Q3.csv", b"a,b", "text/csv")

    def file(name):
        return [Attachment(name, b"text", "text/plain")]

    session = engine.start_session(layover.use(agent_with(export)), "", attachments=file("Rechnung-März.txt"))
    engine.send_prompt(session, layover.model.script(call("export"), "Done."))
    engine.send_prompt(session, "And this?", attachments=file("notes.txt"))
    layover.work()

    assert [opened(get, name) for name in ("rechnung-märz.txt", "ledger_Q3.csv", "notes.txt")] == [["1"], ["2"], ["3"]]
    Delivery.objects.create(call=session.calls.get(), verdict="late")
    client.force_login(user_with("view_delivery", "view_pendingcall"))
    assert [len(listed(client.get(f"{CONSOLE}delivery/", {"q": term}))) for term in ("export", "ledger")] == [1, 0]


@no_runtime
def test_a_results_file_is_found_only_if_that_result_counted(layover, get):
    remote, late = remote_call(), parked_call("tool")
    engine.cancel(late.session)

    settle_with(remote, "poll", Outcome(True, [RemoteFile("survey.txt", "text/plain", b"Yes.")]))
    store_returned(late, as_result(late, Attachment("belated.txt", b"No.", "text/plain")))

    assert (found(get, "turn", "survey.txt"), found(get, "turn", "belated.txt")) == ([remote.turn_id], [])


@no_runtime
def test_words_of_its_reason_find_a_rejected_event(layover, get, client):
    job = parked_call()
    post(client, job, status="working")
    Delivery.objects.create(verdict="rejected", reason="event_id: Ensure this field has no more than 255 characters.")
    reserved, keyed = Delivery.objects.all()
    expected = {
        reserved.reason: [reserved.pk],
        "ENSURE char": [keyed.pk],
        "id 255": [keyed.pk],
        keyed.reason: [keyed.pk],
    }

    expected |= {term: [] for term in ["nsure", "ensure 25", ".*", "(", "\\", "ensure zebra"]}

    for name in ("rejectedevent", "delivery"):
        for term, rows in expected.items():
            assert found(get, name, term) == rows, term
    client.force_login(user_with("view_rejectedevent"))
    assert listed(client.get(f"{CONSOLE}rejectedevent/", {"q": "ensure"})) == [keyed]


def test_a_remote_agents_host_finds_its_calls(get):
    remote = remote_call(peer=Peer.objects.create(name="scout", url="https://scout.example.com/agents/a"))
    parked_call()

    assert found(get, "session", "Scout.example.com") == [remote.session_id]
    assert found(get, "pendingcall", "scout.example.com") == [remote.pk]


@no_runtime
def test_every_word_of_the_longest_prompt_is_found(layover, shop, get):
    prompt = " ".join(f"w{number}é" for number in range(25_000))[:199_990] + " last"
    session = engine.start_session(layover.use(shop.agent), prompt)

    assert found(get, "session", "w0é last") == found(get, "session", prompt[:2000].rpartition(" ")[0]) == [session.pk]


def test_what_a_real_turn_says_and_calls_is_found(layover, shop, get):
    turn = layover.run(shop.agent, call("look", value="marmalade"), "Nine jars.")

    assert found(get, "session", "marmalade jars") == [turn.session_id]


@no_runtime
def test_the_console_filters_by_metadata(story, get):
    for query in (
        {"metadata.tenant": "Acme"},
        {"metadata": "tenant = Acme"},
        {"metadata.tenant": "Acme", "metadata": ""},
    ):
        assert listed(get("session/", **query)) == [story]
    assert listed(get("session/", **{"metadata.tenant": "Acme", "metadata": "tenant=globex"})) == []


@no_runtime
def test_the_migration_indexes_stored_sessions_in_batches_as_the_engine_does(story, get, monkeypatch):
    migration = import_module("sessions_app.migrations.0016_index_stored_sessions")
    monkeypatch.setattr(migration, "BATCH", 1)
    for model in (SearchEntry, MetadataValue):
        model.objects.all().delete()

    for _ in range(2):  # as after a run that was cut short
        with connection.schema_editor(atomic=False) as editor:
            migration.index_stored_sessions(apps, editor)

    assert found(get, "session", "acme strasse parcel quota thoughts refund") == [story.pk]
    assert found(get, "pendingcall", "oslo") == [story.calls.last().pk]
    assert [Session.objects.with_metadata(tenant=name).count() for name in ("Acme", "globex")] == [1, 1]
    assert SearchEntry.objects.exclude(call=None).count() == 2
