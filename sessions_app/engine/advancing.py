"""The job that advances a session, whatever its origin, and the two ways in which a checkpoint ends its lease."""

from functools import partial
from typing import Any, cast

from django.db import transaction
from django.db.models import F, Value

from sessions_app.conf import options
from sessions_app.engine.calls.origin import AdvancedOrigin, origin_of
from sessions_app.engine.db import FIND_SESSION, OPEN_TURN, Lease, limited_transaction, lock_parent, on_row
from sessions_app.engine.jobs import Done, Fail, JobOutcome, JobType, Lane, Snooze
from sessions_app.engine.turns import end_turn
from sessions_app.engine.wake import ADVANCE, RETRY_MODEL, wake
from sessions_app.models import NO_FAILURES, Session, Turn, WorkQuerySet, in_seconds

from .pubsub.sending import announce_change
from .requirements import Requirement


class AdvanceJob(JobType[Session]):
    """Takes a session's first open turn to its next checkpoint."""

    task, argument, lane, model, session_path = ADVANCE, "session_id", Lane.ADVANCE, Session, ""
    facts, find_sql, yields_to_wake_ups = (Value(""), Value(""), F("unfit_version")), FIND_SESSION, False

    @classmethod
    def rows(cls) -> WorkQuerySet[Any]:
        return super().rows().filter(outage_since=None)

    @classmethod
    def requirement(cls, agent: str, name: str = "", kind: str = "") -> Requirement:
        return Requirement(cls.task, agent)

    def perform(self, lease: Lease[Session], requirement: Requirement | None) -> None:
        """Advance the session, and again for as long as each checkpoint takes a new lease.

        This needs no side thread, since an advance heeds the stop signal itself.
        """
        fence, origin = 0, cast(AdvancedOrigin, origin_of(lease.row))
        while fence != lease.row.fence:
            announce_change(lease.row)  # whatever made it due, such as a call's end
            if not (turn := next(iter(Turn.objects.raw(*on_row(OPEN_TURN, lease.row.pk))), None)):
                origin.rest(lease.row, self.host)
                return release(lease)
            fence, turn.session = lease.row.fence, lease.row
            if outcome := origin.advance(lease, turn, self.host):
                self._finish_turn(lease, turn, self.final(lease, outcome))
        return announce_change(lease.row)

    def _finish_turn(self, lease: Lease[Session], turn: Turn, outcome: JobOutcome) -> None:
        """Store the outcome of an advance that reached no checkpoint. A `Fail`'s fields are for the turn."""
        with limited_transaction():
            if isinstance(outcome, Fail):
                lock_parent(lease.row)  # guard: a child's failure locks its parent first
            lease.renew()  # guard: a failure locks the session
            turn.refresh_from_db(fields=["state", "ended_at"])
            if turn.ended_at:
                outcome = Snooze(0, fields=NO_FAILURES)
            elif isinstance(outcome, Fail):
                end_turn(
                    turn, Turn.State.FAILED, error=outcome.error.message, code=outcome.error.code, **outcome.fields
                )
                outcome = Done(fields=NO_FAILURES)
            self.finish(lease, outcome)


class OutageJob(AdvanceJob):
    """Retries a session whose provider is down.

    However many sessions wait, they get only some of a worker's threads.
    """

    task, lane = RETRY_MODEL, Lane.OUTAGE

    @classmethod
    def rows(cls) -> WorkQuerySet[Any]:
        return Session.objects.in_outage()


def release(lease: Lease[Session], **fields: Any) -> None:
    """End a session's lease, and clear its failures.

    If it became due during the lease, its wake-up found it taken, so this sends another.
    """
    fields = NO_FAILURES | fields
    if lease.release(fields, if_due=fields) or "due_at" in fields:
        wake(ADVANCE, lease.row.pk)  # guard: an advance sends the wake-up that it hid


def take_next_lease(lease: Lease[Session], **fields: Any) -> None:
    """Replace the lease with the next in one write, so that no other worker gets the session in between."""
    # guard: the next lease has a higher fence
    following = {"fence": F("fence") + 1, "attempts": 1, "lease_until": in_seconds(options().LEASE_SECONDS)}
    lease.write(**NO_FAILURES | following, **fields)
    transaction.on_commit(partial(setattr, lease, "row", lease.read()))
