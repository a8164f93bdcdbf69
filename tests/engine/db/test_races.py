import pytest
from django.db import IntegrityError

from sessions_app import engine
from sessions_app.engine.db.leases import Lease, LeaseLost
from sessions_app.engine.jobs.base import TASKS
from sessions_app.models import Checkpoint, Entry, Peer, Session, Turn
from sessions_app.models.states import IllegalTransition
from tests.support.races import race
from tests.support.rows import ended_turn, fresh, lease_on, outbound, parked_call, remote_call
from tests.support.shop import past

pytestmark = [pytest.mark.postgres, pytest.mark.no_runtime, pytest.mark.usefixtures("layover")]


@pytest.mark.parametrize("task", ["advance", "tend_remote", "send_callback"])
def test_a_row_that_another_worker_is_taking_is_left_alone(layover, task):
    make = {
        "advance": lambda: Session.objects.create(agent="shop", due_at=past()),
        "tend_remote": lambda: remote_call(due_at=past()).delegation,
        "send_callback": lambda: outbound(ended_turn(), due_at=past()),
    }
    row = make[task]()

    race(lambda: lease_on(row), lambda: layover.worker[TASKS[f"layover.{task}"]].receive(row.pk))

    assert fresh(row).fence == 1


def test_a_write_under_a_lease_that_is_being_taken_over_is_refused():
    session = Session.objects.create(agent="shop")
    old = lease_on(session)

    Session.objects.update(lease_until=past())

    _, written = race(lambda: Lease.take(Session, session.pk), lambda: old.write(last_error="stale"))

    assert (written, fresh(session).last_error) == (LeaseLost, "")


def test_a_renewal_does_not_bring_a_released_lease_back():
    lease = lease_on(Session.objects.create(agent="shop"))

    _, renewal = race(lambda: lease.write(lease_until=None), lease.renew)

    assert (renewal, fresh(lease.row).lease_until) == (LeaseLost, None)


def test_a_transition_from_a_state_that_has_just_been_left_is_refused():
    unknown = parked_call("tool", state="unknown")

    _, move = race(lambda: engine.resolve(unknown, "by hand"), lambda: unknown.move("pending"))

    assert (move, fresh(unknown).state) == (IllegalTransition, "settled")


def test_of_two_equal_moves_one_is_refused_though_the_table_allows_a_repeat():
    unknown = parked_call("tool", state="unknown")

    _, move = race(lambda: fresh(unknown).move("pending"), lambda: unknown.move("pending"))

    assert move is IllegalTransition


@pytest.mark.parametrize(
    "insert",
    [
        lambda turn, side: Turn.objects.create(session=turn.session, number=2, prompt="-"),
        lambda turn, side: Turn.objects.create(session=turn.session, number=2 + side, state="running", prompt="-"),
        lambda turn, side: parked_call(turn=turn),
        lambda turn, side: parked_call(turn=turn, request_id="same", number=side),
        lambda turn, side: Checkpoint.objects.create(session=turn.session, fence=1, piece=b""),
        lambda turn, side: Entry.of(turn, "usage", key=turn.pk).save(),
        lambda turn, side: Peer.objects.create(name="scout", url="https://scout.example"),
    ],
    ids=["turn number", "turn under way", "call number", "request", "checkpoint", "event", "peer"],
)
def test_the_database_refuses_the_second_of_two_rows_that_must_be_one(insert):
    turn = ended_turn()

    with pytest.raises(IntegrityError, match="violates unique constraint"):
        race(lambda: insert(turn, 0), lambda: insert(turn, 1))
