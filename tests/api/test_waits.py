import gzip
from datetime import UTC, datetime

import pytest
from django.test import Client

from sessions_app.engine.callbacks import inbox
from sessions_app.models import Delivery, KeyedEvent
from tests.support.rows import child_turn, fresh, parked_call, timer

pytestmark = pytest.mark.no_runtime

EVENTS = "/api/v1/events"


def test_each_kind_has_its_fields(api):
    child = child_turn()
    turn = child.session.parent_call.turn
    parked_call("question", turn=turn, question="Which?", choices=["a"])
    timer(datetime(2030, 1, 7, 9, tzinfo=UTC), turn)
    parked_call("event", turn=turn, key="paid:7")

    calls = api.get(f"/api/v1/sessions/{turn.session_id}").json()["turns"][0]["calls"]

    names = ("child", "question", "choices", "wakes_at", "key")
    assert [{name: each[name] for name in names if each[name] is not None} for each in calls] == [
        {"child": str(child.session_id)},
        {"question": "Which?", "choices": ["a"]},
        {"wakes_at": "2030-01-07T09:00:00Z"},
        {"key": "paid:7"},
    ]
    (found,) = api.get("/api/v1/sessions", {"parent": turn.session_id}).json()["results"]
    assert (found["id"], found["parent"], found["parent_call"]) == (
        calls[0]["child"],
        str(turn.session_id),
        calls[0]["id"],
    )


def test_an_answer_outside_the_choices_is_refused_with_them(api):
    address = f"/api/v1/calls/{parked_call('question', question='Which?', choices=['7', '8']).pk}/answer"

    wrong, right, again = (api.post(address, {"answer": answer}) for answer in ("9", 8, "7"))

    assert (wrong.status_code, '["7", "8"]' in wrong.json()["error"], again.status_code) == (400, True, 409)
    assert [right.json()["result"][name] for name in ("outcome", "output", "actor")] == ["answered", "8", "admin"]


def test_an_event_gets_its_verdict(api):
    waiting = parked_call("event", key="paid:7")
    events = [{"key": "paid:7", "output": {"cents": 1.10}, "event_id": 1}] * 2 + [{"key": "paid:7", "failed": True}]

    answers = [api.post(EVENTS, event) for event in events]

    assert [(each.status_code, each.json()["verdict"]) for each in answers] == [
        (202, "accepted"),
        (202, "duplicate"),
        (202, "early"),
    ]
    event = fresh(waiting).terminal_event
    assert (event.output, event.actor, event.source) == ({"cents": 1.1}, "admin", "event")


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        ("{", {}, 400, "Invalid JSON"),
        ("", {}, 400, "key: This field is required."),
        ("[]", {}, 400, "Expected a dictionary"),
        ({"key": "k", "payload": 1}, {}, 400, "Unknown field 'payload'"),
        ({"key": "a\nb"}, {}, 400, "printable text"),
        ({"key": "k", "output": "." * 2**22}, {}, 413, "4 MiB"),
        (gzip.compress(b" " * 2**23), {"Content-Encoding": "gzip"}, 413, "4 MiB"),
        ('{"key": "k", "output": ' + "[" * 300 + "]" * 300 + "}", {}, 400, "200"),
    ],
    ids=range(8),
)
def test_a_bad_event_is_refused_and_recorded(api, body, headers, status, cause):
    answer = api.post(EVENTS, body, headers=headers)

    recorded = Delivery.objects.get()
    assert (answer.status_code, cause in answer.json()["error"], KeyedEvent.objects.count()) == (status, True, 0)
    assert (recorded.verdict, recorded.reason) == ("rejected", answer.json()["error"])


def test_refusals_fill_only_so_many_rows_and_a_stranger_none(api, monkeypatch):
    monkeypatch.setattr(inbox, "MAX_EARLY", 0)

    assert Client().post(EVENTS, {"key": "k"}, "application/json").status_code == 401
    assert {api.post(EVENTS, {"key": f"k{number}"}).status_code for number in range(30)} == {409}
    assert (Delivery.objects.count(), Delivery.objects.last().unrecorded) == (25, 5)
