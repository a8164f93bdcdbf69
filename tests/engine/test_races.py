from datetime import timedelta

import pytest
from django.utils import timezone

from sessions_app import engine
from sessions_app.engine.prune import prune
from sessions_app.models import Session, Turn
from tests.support.races import race
from tests.support.rows import ended_turn, fresh, lease_on, parked_call
from tests.support.shop import past

pytestmark = [pytest.mark.postgres, pytest.mark.no_runtime, pytest.mark.usefixtures("layover")]


LONG_AGO = timezone.now() - timedelta(days=100)


def prune_old_sessions():
    return sum(prune(LONG_AGO + timedelta(days=1), batch_size=10))


def test_two_starts_with_one_key_make_one_session(layover, shop):
    def start():
        return engine.start_session(shop.agent, "Hi.", idempotency_key="k").id

    layover.use(shop.agent)

    assert race(start, start) == (Session.objects.get().id,) * 2


def test_two_prompts_get_a_number_each():
    session = ended_turn().session

    one, other = race(lambda: engine.send_prompt(session, "One."), lambda: engine.send_prompt(session, "Two."))

    assert (one.number, other.number) == (2, 3)


def test_a_prompt_does_not_cut_a_back_off_short():
    session, later = parked_call().session, timezone.now() + timedelta(minutes=1)
    lease = lease_on(session)

    race(lambda: lease.write(lease_until=None, due_at=later), lambda: engine.send_prompt(session, "And this."))

    assert fresh(session).due_at == later


def test_a_cancel_strands_no_prompt_that_came_just_before():
    session = parked_call().session

    race(lambda: engine.send_prompt(session, "And this."), lambda: engine.cancel(session))

    assert [turn.state for turn in session.turns.all()] == ["cancelled", "cancelled"]


def test_a_turn_is_not_retried_behind_a_newer_prompt():
    failed = ended_turn("failed")

    _, retry = race(lambda: engine.send_prompt(failed.session, "Next."), lambda: engine.retry_turn(failed))

    assert (retry, fresh(failed).state) == (engine.Conflict, "failed")


def test_try_now_does_nothing_once_the_outage_is_over():
    session = Session.objects.create(agent="shop", outage_since=past())
    turn, lease = Turn.objects.create(session=session, number=1, state="running", prompt="Go."), lease_on(session)

    _, retry = race(lambda: lease.write(outage_since=None), lambda: engine.retry_turn(turn))

    assert (retry, fresh(session).due_at) == (engine.Conflict, None)


def test_prune_spares_a_session_that_has_just_got_a_prompt():
    session = ended_turn(ended_at=LONG_AGO).session

    _, deleted = race(lambda: engine.send_prompt(session, "Back again."), prune_old_sessions)

    assert (deleted, session.turns.count()) == (0, 2)


def test_a_prompt_to_a_session_that_is_being_pruned_is_refused():
    session = ended_turn(ended_at=LONG_AGO).session

    assert race(prune_old_sessions, lambda: engine.send_prompt(session, "Back again.")) == (1, engine.NotFound)
