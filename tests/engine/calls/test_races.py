from datetime import timedelta

import pytest

from sessions_app import engine
from sessions_app.engine.calls.create import create_call
from sessions_app.engine.calls.origin import kind_of
from sessions_app.engine.db.leases import Lease
from sessions_app.engine.jobs import run_limited
from sessions_app.engine.turns import end_turn
from sessions_app.models import TerminalEvent
from tests.support.races import race
from tests.support.rows import claim, fresh, parked_call
from tests.support.shop import deliver, expire, past

pytestmark = [pytest.mark.postgres, pytest.mark.no_runtime, pytest.mark.usefixtures("layover")]


@pytest.fixture
def job(layover, shop):
    """A deferred call whose handler has yet to start."""
    layover.use(shop.agent)
    return parked_call(due_at=past())


def test_of_two_outcomes_the_first_is_the_only_one():
    job = parked_call()

    _, verdict = race(lambda: engine.resolve(job, "by hand"), lambda: deliver(job, "built"))

    assert (verdict, TerminalEvent.objects.get().output) == ("conflict", "by hand")


def test_a_cancel_and_a_callback_do_not_deadlock():
    job = parked_call()

    cancelled, verdict = race(lambda: engine.cancel(job.session), lambda: deliver(job, "built"), before=end_turn)

    assert (cancelled, verdict) == ([job.turn], "late")


def test_a_cancel_during_an_approval_leaves_no_call_open(layover, shop):
    layover.use(shop.agent)
    approval = parked_call("permission", "refund")

    race(
        lambda: engine.approve(approval),
        lambda: engine.cancel(approval.session),
        before=create_call,
    )

    assert [each.status for each in approval.turn.calls.all()] == ["approved", "cancelled"]


def test_a_call_that_is_ending_is_not_extended():
    job = parked_call()

    _, extension = race(lambda: engine.resolve(job), lambda: engine.extend(job, timedelta(days=1)))

    assert (extension, fresh(job).deadline) == (engine.Conflict, job.deadline)


def test_a_call_that_is_being_resolved_is_not_run_again():
    unknown = parked_call("tool", state="unknown")

    assert race(lambda: engine.resolve(unknown), lambda: engine.retry_call(unknown)) == (None, engine.Conflict)


def test_a_repeated_wake_up_does_not_start_a_job_twice(layover, shop, job):
    def run():
        layover.worker.perform("layover.run_tool", job.id)

    race(run, run, before=Lease.take)

    assert len(shop.ran) == 1


def test_a_handler_does_not_start_once_its_deadline_has_passed(layover, shop, job):
    race(lambda: layover.worker.perform("layover.run_tool", job.id), lambda: expire(job), before=Lease.take)

    assert shop.ran == []


def test_a_handler_that_returns_after_the_callback_does_not_reopen_its_call(job):
    lease = claim(job.id)

    race(lambda: deliver(job, "built"), lambda: run_limited(lambda: kind_of(job).run(lease), 30))

    assert fresh(job).state == "settled"


def test_a_handler_that_was_given_up_for_dead_does_not_end_the_next_attempt(job):
    def start_again():
        engine.retry_call(job)
        claim(job.id)

    lease = claim(job.id)
    fresh(job).move("unknown", lease_until=None)

    race(start_again, lambda: run_limited(lambda: kind_of(job).run(lease), 30))

    assert (fresh(job).state, fresh(job).attempts) == ("running", 2)
