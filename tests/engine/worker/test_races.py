from datetime import timedelta

import pytest

from sessions_app import engine
from sessions_app.engine.calls.settle import settle
from sessions_app.engine.db.leases import LeaseLost
from sessions_app.engine.worker.dead_handlers import reclaim
from sessions_app.models import Call, Session
from tests.support.races import race
from tests.support.rows import claim, fresh, lease_on, parked_call
from tests.support.shop import deliver, past

pytestmark = [pytest.mark.postgres, pytest.mark.no_runtime, pytest.mark.usefixtures("layover")]


def test_a_deadline_and_a_callback_do_not_deadlock(layover):
    job = parked_call(deadline=past())

    _, verdict = race(layover.sweep, lambda: deliver(job, "built"), before=settle)

    assert (verdict, fresh(job).status) == ("late", "timed out")


def test_a_deadline_that_is_being_extended_does_not_pass(layover):
    job = parked_call(deadline=past())

    race(lambda: engine.extend(job, timedelta(days=1)), layover.sweep)

    assert fresh(job).state == "pending"


def test_a_lease_that_is_being_renewed_is_not_taken_for_dead(layover):
    lease = claim(parked_call("tool", due_at=past()).id)
    Call.objects.update(lease_until=past())

    race(lease.renew, layover.sweep)

    assert fresh(lease.row).state == "running"


def test_a_deadline_that_is_extended_during_a_sweep_does_not_pass(layover):
    job = parked_call(deadline=past())

    race(layover.sweep, lambda: engine.extend(job, timedelta(days=1)), before="the sweeper locks the session")

    assert fresh(job).state == "pending"


def test_a_lease_is_not_renewed_while_it_is_being_taken_for_dead(layover):
    lease = claim(parked_call("tool", due_at=past()).id)
    Call.objects.update(lease_until=past())

    _, renewal = race(layover.sweep, lease.renew, before=reclaim)

    assert (renewal, fresh(lease.row).state) == (LeaseLost, "unknown")


def test_a_row_that_was_taken_meanwhile_is_not_marked_as_woken(layover):
    """The mark would hold back the next wake-up for a whole lease period."""
    session = Session.objects.create(agent="shop", due_at=past())

    race(layover.sweep, lambda: lease_on(session), before="only a waiting row is marked as woken")

    assert fresh(session).woken_at is None
