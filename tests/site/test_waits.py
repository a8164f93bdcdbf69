"""Every kind of wait in one turn, on PostgreSQL and Redis, with the worker and the web server killed at each."""

from collections import Counter

import pytest

from sdk_bridge.testing import call
from tests.support.deployment import kill
from tests.support.waiting import eventually

pytestmark = pytest.mark.programs


@pytest.mark.long
@pytest.mark.full
def test_one_turn_asks_sleeps_takes_two_events_and_delegates_through_a_kill_at_each_wait(
    deploy, postgres, redis, model
):
    site = deploy(DATABASE_URL=postgres.new_database(), REDIS_URL=redis.url, HOOKS="on")
    processes = [site.serve("--no-worker"), site.worker()]

    def crash():
        for process in processes:
            kill(process)
        processes[:] = site.serve("--no-worker"), site.worker()

    def crash_at(kind, session):
        def find():
            return next(
                (each for each in site.turn(session)["calls"] if (each["kind"], each["state"]) == (kind, "pending")),
                None,
            )

        waiting = eventually(find, what=f"a {kind} call")
        crash()
        return waiting

    def send(key):
        return site.api.post("events", json={"key": key, "output": f"<{key}>", "event_id": "1"}).json()["verdict"]

    assert send("early") == "early"
    crash()
    task = model.script(call("refund", value="approved"), lambda request: f"<child read {request.results[0][1:]}")
    steps = [call("question", value="Which?"), call("nap", value="nap", seconds=5), call("await_event", value="early")]
    session = site.start(*steps, call("await_event", value="late"), call("scout", message=task), "All done.")

    site.api.post(f"calls/{crash_at('question', session)['id']}/answer", json={"answer": "<answer>"})
    crash_at("timer", session)
    assert crash_at("event", session)["key"] == "late"
    assert [send("late"), send("late"), send("early")] == ["accepted", "duplicate", "duplicate"]
    child = crash_at("agent", session)["child"]
    site.api.post(f"calls/{crash_at('permission', child)['id']}/approve")

    turn = site.turn_when(session, "completed")
    answer, slept, *others = model.requests[-1].results
    assert (answer, slept[:18], others) == (
        "<answer>",
        "The sleep is over.",
        ["<early>", "<late>", "<child read approved>"],
    )
    assert Counter(start["value"] for start in site.starts()) == dict.fromkeys(
        ["Which?", "nap", "early", "late", "approved"], 1
    )
    waits = [each["id"] for each in turn["calls"] if each["kind"] != "tool" and each["key"] != "early"]
    eventually(lambda: site.hooks_heard()[session] == [*waits, turn["id"]], what="every hook, in order")
