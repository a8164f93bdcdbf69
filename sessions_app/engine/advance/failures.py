"""After an advance that reached no checkpoint: hand the turn back, try it again later, or fail it."""

import logging
from dataclasses import dataclass

from django.db.models.functions import Now

from sdk_bridge.copilot.errors import BridgeError, JournalLost, RuntimeGone, TurnError
from sdk_bridge.copilot.progress import Progress
from sdk_bridge.providers.errors import Outage, ProviderError, Silence
from sessions_app.agents import Refuse
from sessions_app.conf import options
from sessions_app.engine.calls.session_agent import SetUpFailed, Unusable
from sessions_app.engine.db.leases import Lease, back_off
from sessions_app.engine.db.locks import lock_parent
from sessions_app.engine.db.transactions import limited_transaction
from sessions_app.engine.errors import TurnFailure, code_of, code_of_message, error_text
from sessions_app.engine.turns import end_turn
from sessions_app.models import Session, Turn
from sessions_app.models.work import in_seconds
from sessions_app.redaction import safe_traceback

from . import outage
from .recorder import Recorder
from .session_lease import release

logger = logging.getLogger("layover")

EXPECTED = (BridgeError, ProviderError, Refuse, SetUpFailed, TurnFailure)  # their messages say enough


class HandBack(Exception):
    """The turn was cancelled, or this worker is shutting down."""


class Cancelled(HandBack):
    pass


@dataclass(frozen=True)
class FailedAdvance:
    lease: Lease[Session]
    turn: Turn
    error: Exception
    progress: Progress  # how far the model had got
    has_runtime: bool  # a runtime had started, and was alive

    def recover(self, recorder: Recorder) -> None:
        lease, session, error, cause = self.lease, self.lease.row, self.error, self._cause()
        if not isinstance(error, HandBack):
            detail = cause if isinstance(error, EXPECTED) else safe_traceback(error)
            what = (
                "The turn waits"
                if isinstance(error, Outage) or self._is_blameless()
                else f"Attempt {session.attempts} failed"
            )
            logger.warning("session=%s turn=%s %s: %s", session.id, self.turn.id, what, detail)
        final_error = None if isinstance(error, HandBack) or self._is_blameless() else self._final_error(cause)
        code = self._code()
        failure = {"last_error": cause, "last_error_code": code}
        with limited_transaction():
            if final_error:
                lock_parent(session)  # guard: a child's failure locks its parent first
            lease.renew()  # guard: a failure locks the session
            recorder.flush()  # its usage still counts
            self.turn.refresh_from_db(fields=["state", "ended_at"])
            if self.turn.ended_at or isinstance(error, HandBack):
                release(lease, due_at=Now())
            elif self._is_blameless():
                deaths = session.runtime_deaths + 1
                counts = {"runtime_deaths": deaths, "attempts": session.attempts - 1}
                lease.write(lease_until=None, due_at=in_seconds(back_off(deaths)), **failure, **counts)
            elif final_error:
                said = (isinstance(error, ProviderError) and error.text) or self.progress.text
                state, refused = Turn.State.FAILED, isinstance(error, Refuse)
                end_turn(self.turn, state, output=said or None, error=final_error, code=code, is_refused=refused)
                release(lease)
            elif isinstance(error, Outage):
                lease.write(lease_until=None, **failure, **outage.waiting_fields(session, error))
            else:
                due_at = in_seconds(back_off(session.attempts))
                lease.write(lease_until=None, due_at=due_at, **failure, outage_since=None)

    def _is_blameless(self) -> bool:
        """A runtime is shared, so its death costs no attempt, unless it keeps dying under this session.

        One that only waited for its model is the least likely cause. It outlasts a neighbour that is the cause.
        """
        has_died = self.has_runtime and isinstance(self.error, RuntimeGone | JournalLost)
        free_deaths = 3 * options().MAX_ATTEMPTS if self.progress.awaits_model else 1
        # guard: a runtime's death costs no attempt
        # guard: a session that kills runtimes is blamed
        return has_died and self.lease.row.runtime_deaths < free_deaths

    def _cause(self) -> str:
        error = self.error
        if isinstance(error, ProviderError) and not isinstance(error, Outage | Silence):
            return error_text(f"Agent {self.lease.row.agent}: {error}")
        return error_text(error if isinstance(error, EXPECTED) else f"{type(error).__name__}: {error}")

    def _code(self) -> str:
        match self.error:
            case RuntimeGone() if self.has_runtime:  # its message ends with whatever the runtime last printed
                return "runtime:died"
            case Refuse():  # its words are all that it says
                return code_of_message(self.error.words)
        return code_of(self.error)

    def _final_error(self, cause: str) -> str | None:
        """The turn's error, or None if it is to be tried again."""
        session = self.lease.row
        match self.error:
            case Outage():
                return outage.given_up(cause) if outage.has_lasted_too_long(session) else None
            case Unusable():
                return cause
            case Refuse():
                return cause or str(Refuse())
            case TurnFailure() | TurnError(transient=False) | ProviderError() if not isinstance(self.error, Silence):
                return cause
        attempts = session.attempts
        return f"Gave up after {attempts} attempts: {cause}" if attempts >= options().MAX_ATTEMPTS else None
