import uuid
from datetime import timedelta

import pytest
from django.db import transaction
from django.utils import timezone

from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import WaitFor, tool
from sessions_app.engine.callbacks import inbox
from sessions_app.engine.calls import handlers
from sessions_app.engine.calls.deadlines import time_out
from sessions_app.engine.prune import prune
from sessions_app.models import Call, Delivery, KeyedEvent
from tests.support.rows import fresh, parked_call
from tests.support.shop import agent_with, await_event, past

pytestmark = pytest.mark.both_databases

WEEK = timedelta(weeks=1)


def wait_on(key):
    """As a handler's wait opens."""
    running = parked_call("tool", state="running", lease_until=past())
    handlers.store_result(running, ok=True, output=WaitFor(key))
    return running.turn.calls.last()


def output_of(wait):
    return wait.terminal_event.output if (wait := fresh(wait)).state == "settled" else "still open"


@pytest.mark.parametrize("is_early", [False, True])
@pytest.mark.parametrize(
    ("event", "read"),
    [
        ({"output": {"cents": 5}}, '{"cents": 5}'),
        ({}, "The event has come."),
        ({"output": "Declined.", "failed": True}, "The call failed: Declined."),
    ],
)
def test_the_model_reads_the_event_whichever_comes_first(layover, is_early, event, read):
    verdict = is_early and layover.deliver("paid:7", **event)
    turn = layover.run(agent_with(await_event), call("await_event", key="paid:7"))
    verdict = verdict or layover.deliver("paid:7", **event)

    assert (fresh(turn).state, layover.model.requests[-1].results) == ("completed", [read])
    assert verdict == turn.calls.last().deliveries.get().verdict == ("early" if is_early else "accepted")


def test_a_key_that_holds_a_secret_fails_its_tool(layover):
    layover.run(agent_with(tool(name="wait")(lambda: WaitFor(f"lcb_{'a' * 43}"))), call("wait"))

    assert "no API key or callback token" in layover.model.requests[-1].results[0]


def test_an_event_after_a_time_out_is_kept_for_the_next_wait(layover):
    waits = [call("await_event", key="k"), call("await_event", key="other"), call("await_event", key="k")]
    layover.run(agent_with(await_event), *waits)
    layover.pass_time(WEEK)

    assert [layover.deliver("k", "<late>"), layover.deliver("other", "<other>")] == ["early", "accepted"]
    assert layover.model.requests[-1].results == ["The wait timed out: the event did not come.", "<other>", "<late>"]


@pytest.mark.parametrize(("event", "rest"), [({"output": "Fine."}, "Fine."), ({}, "The event has come.")])
def test_the_model_is_told_when_an_old_event_came(layover, event, rest):
    layover.deliver("review:7", **event)
    layover.pass_time(timedelta(days=6, minutes=1))

    layover.run(agent_with(await_event), call("await_event", key="review:7"))

    came = timezone.localtime(Delivery.objects.get().received_at)
    assert timezone.now() - came > timedelta(days=6)
    note = f"[This event came 6 d before the wait began, on {came:%A}, {came.isoformat(timespec='seconds')}.]"
    assert layover.model.requests[-1].results == [f"{note}\n\n{rest}"]


@pytest.mark.no_runtime
@pytest.mark.usefixtures("layover")
class TestAnOperatorWhoStandsIn:
    def test_the_real_event_is_late_and_no_later_wait_takes_it(self):
        engine.resolve(first := wait_on("review:7"), "By hand.")

        verdicts = [engine.deliver("review:7", "." * 9000, event_id="real") for _ in range(2)]

        assert (verdicts, output_of(later := wait_on("review:7"))) == (["late", "duplicate"], "still open")
        assert "." * 9000 in first.deliveries.get(verdict="late").body
        assert (engine.deliver("review:7", "New."), output_of(later)) == ("accepted", "New.")
        assert engine.deliver("review:7", "Next.") == "early"

    def test_waits_that_were_open_together_stand_for_one_event(self):
        for wait in [wait_on("k"), wait_on("k")]:
            engine.resolve(wait)
        engine.resolve(wait_on("k"))

        assert [engine.deliver("k") for _ in range(3)] == ["late", "late", "early"]

    def test_a_wait_that_was_open_beside_it_still_gets_the_event(self):
        resolved, other = wait_on("k"), wait_on("k")
        engine.resolve(resolved)

        assert [engine.deliver("k", number) for number in (1, 2)] == ["accepted", "early"]
        assert (output_of(other), resolved.deliveries.get().verdict) == (1, "late")

    def test_a_wait_that_opened_since_is_never_denied_an_event(self):
        engine.resolve(wait_on("k"))
        later = wait_on("k")

        assert [engine.deliver("k", number) for number in (1, 2, 3)] == ["accepted", "late", "early"]
        assert output_of(later) == 1

    def test_an_event_that_came_while_the_wait_was_being_resolved_is_late(self, layover, monkeypatch):
        wait = wait_on("k")
        with monkeypatch.context() as locked:
            locked.setattr(inbox, "BATCH", 1)
            locked.setattr(inbox, "skipping_locked", lambda rows: rows.none())
            engine.deliver("k", "." * 9000)
        engine.resolve(wait)

        layover.sweep()

        assert output_of(wait_on("k")) == "still open"
        assert [(each.verdict, "." * 9000 in each.body) for each in Delivery.objects.all()] == [("late", True)]

    def test_they_stand_in_only_for_as_long_as_an_event_is_kept(self, layover):
        engine.resolve(wait_on("k"))
        layover.pass_time(WEEK + timedelta(minutes=1))

        assert engine.deliver("k") == "early"


@pytest.mark.no_runtime
def test_more_waits_than_one_batch_are_settled_by_the_next_sweep(layover, monkeypatch):
    monkeypatch.setattr(inbox, "BATCH", 2)
    waits = [wait_on("k") for _ in range(7)]

    assert [engine.deliver("k", "first"), engine.deliver("k", "second")] == ["accepted", "early"]
    layover.sweep()

    assert list(map(output_of, waits)) == ["first"] * 7
    assert not KeyedEvent.objects.filter(is_owed=True).exists()


@pytest.mark.no_runtime
@pytest.mark.usefixtures("layover")
class TestInbox:
    def test_one_event_settles_every_open_wait_and_a_later_wait_needs_a_new_one(self):
        waits = [wait_on("k"), wait_on(" k"), wait_on("K"), wait_on("k2")]

        assert engine.deliver("k\r\n", "first") == "accepted"

        assert list(map(output_of, [*waits, wait_on("k")])) == ["first", "first", *["still open"] * 3]
        assert KeyedEvent.objects.get().output is None

    def test_each_early_event_goes_to_one_wait_oldest_first(self):
        assert [engine.deliver("k", number) for number in (1, 2)] == ["early"] * 2

        assert [output_of(wait_on("k")) for _ in range(3)] == [1, 2, "still open"]

    def test_a_wait_that_was_promised_its_event_does_not_time_out(self, monkeypatch):
        monkeypatch.setattr(inbox, "BATCH", 1)
        waits = [wait_on("k"), wait_on("k")]
        engine.deliver("k", "in time")

        time_out(Call.objects.open().get())

        assert list(map(output_of, waits)) == ["in time"] * 2

    @pytest.mark.parametrize("event_id", ["evt_1", 0, uuid.UUID(int=1)])
    def test_a_repeated_id_is_a_duplicate_for_its_key_alone(self, event_id):
        verdicts = [engine.deliver("k", number, event_id=event_id) for number in (1, 2)]
        first = wait_on("k")
        verdicts += [engine.deliver(key, 3, event_id=str(event_id)) for key in ("k", "other")]

        assert verdicts == ["early", "duplicate", "duplicate", "early"]
        assert (output_of(first), output_of(wait_on("k"))) == (1, "still open")
        assert [each.verdict for each in first.deliveries.all()] == verdicts[:3]

    def test_duplicates_past_the_cap_are_only_counted(self):
        for _ in range(31):
            engine.deliver("k", "." * 9000, event_id="same")

        assert (Delivery.objects.count(), Delivery.objects.last().unrecorded) == (26, 5)
        assert {len(each.body) for each in Delivery.objects.all()} == {8000}

    def test_an_unclaimed_event_expires_and_its_delivery_stays_until_it_is_pruned(self, layover):
        engine.deliver("k", "old", event_id="1")
        list(prune(timezone.now(), 10))
        assert Delivery.objects.count() == 1

        layover.pass_time(WEEK)

        assert (KeyedEvent.objects.count(), Delivery.objects.get().call, output_of(wait_on("k"))) == (
            0,
            None,
            "still open",
        )
        list(prune(timezone.now(), 10))
        assert Delivery.objects.count() == 0

    def test_an_expired_event_is_not_claimed_before_any_sweep(self):
        engine.deliver("k", "old")
        KeyedEvent.objects.update(expires_at=past())

        assert output_of(wait_on("k")) == "still open"

    @pytest.mark.parametrize(
        ("limit", "value", "other"),
        [("MAX_EARLY_FOR_A_KEY", 2, "early"), ("MAX_EARLY", 2, None), ("MAX_EARLY_CHARACTERS", 10, None)],
    )
    def test_a_full_inbox_refuses_only_what_it_would_have_to_keep(self, monkeypatch, limit, value, other):
        monkeypatch.setattr(inbox, limit, value)
        waiting = wait_on("awaited")
        for _ in range(2):
            engine.deliver("k", "abc")

        with pytest.raises(engine.Conflict, match=f"the limit is .*{value}.* Send it again later"):
            engine.deliver("k", "abc", event_id="refused")

        assert (engine.deliver("awaited", "abc"), output_of(waiting)) == ("accepted", "abc")
        assert not other or engine.deliver("other", "abc") == other
        wait_on("k")
        assert engine.deliver("k", "abc", event_id="refused") == "early"

    @pytest.mark.parametrize(
        ("arguments", "cause"),
        [
            ({"key": ""}, "key must be printable"),
            ({"key": None}, "key must be printable"),
            ({"key": "k" * 256}, "The limit is 255"),
            ({"key": f"job:lcb_{'a' * 43}"}, "no API key or callback token"),
            ({"event_id": "a\0"}, "event_id must be"),
            ({"event_id": {"id": 1}}, "event_id must be"),
            ({"event_id": "e" * 256}, "The limit is 255"),
            ({"output": object()}, "not JSON"),
            ({"output": "." * 2**22}, "The limit is 4,194,304"),
        ],
        ids=lambda value: str(value)[:16],
    )
    def test_bad_input_stores_nothing(self, arguments, cause):
        with pytest.raises(engine.InvalidInput, match=cause):
            engine.deliver(**{"key": "k"} | arguments)

        assert not KeyedEvent.objects.exists()

    def test_a_rollback_takes_an_event_back(self):
        waiting = wait_on("k")
        with transaction.atomic():
            engine.deliver("k", 1, event_id="1")
            transaction.set_rollback(True)

        assert (output_of(waiting), engine.deliver("k", 2, event_id="1"), output_of(waiting)) == (
            "still open",
            "accepted",
            2,
        )

    def test_secrets_and_awkward_text_are_stored_safely(self):
        token = parked_call().token
        engine.deliver("k", f"\0\ud800 {token}")

        assert (output_of(wait_on("k")), token in Delivery.objects.get().body) == ("\0\ud800 [redacted]", False)
