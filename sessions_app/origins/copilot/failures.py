"""Deciding what follows an advance that reached no checkpoint: hand the turn back, retry it later, or fail it."""

from dataclasses import dataclass

from sdk_bridge.copilot.errors import BridgeError, JournalLost, RuntimeGone, TurnError
from sdk_bridge.copilot.progress import TurnProgress
from sdk_bridge.providers.errors import Outage, ProviderError, Silence
from sessions_app.agents import Refuse
from sessions_app.conf import options
from sessions_app.engine.calls.session_agent import SetUpFailed, Unusable
from sessions_app.engine.db import back_off
from sessions_app.engine.errors import TurnFailure, code_of, code_of_message, error_text
from sessions_app.engine.jobs import Fail, JobError, JobOutcome, Retry, Snooze
from sessions_app.logs import logger
from sessions_app.models import NO_FAILURES, Session, Turn
from sessions_app.redaction import safe_traceback

from . import outage

EXPECTED = (BridgeError, ProviderError, Refuse, SetUpFailed, TurnFailure)  # their messages say enough


class HandBack(Exception):
    """Raised to give a turn up at no cost, because it was cancelled or this worker is shutting down."""


class Cancelled(HandBack):
    pass


@dataclass(frozen=True)
class FailedAdvance:
    session: Session
    turn: Turn
    error: Exception
    progress: TurnProgress  # how far the model had got
    has_runtime: bool  # a runtime had started, and was alive

    def outcome(self) -> JobOutcome:
        """Log the failure, and decide whether the turn waits, is tried again or fails."""
        if isinstance(error := self.error, HandBack):
            return Snooze(0, fields=NO_FAILURES)
        session, cause = self.session, JobError(self._code(), self._cause())
        waits = isinstance(error, Outage) or self._is_blameless()
        what = "The turn waits" if waits else f"Attempt {session.attempts} failed"
        detail = cause.message if isinstance(error, EXPECTED) else safe_traceback(error)
        logger.warning("session=%s turn=%s %s: %s", session.id, self.turn.id, what, detail)
        said = (isinstance(error, ProviderError) and error.text) or self.progress.text
        ending = {"output": said or None, "is_refused": isinstance(error, Refuse)}
        match error:
            case _ if self._is_blameless():
                return Snooze(back_off(session.snoozes + 1), cause)
            case Outage():
                return outage.outcome(session, error, cause, ending)
            case Unusable() | Refuse() | TurnFailure() | TurnError(transient=False) | ProviderError() if not isinstance(
                error, Silence
            ):
                return Fail(JobError(cause.code, cause.message or str(Refuse())), fields=ending)
        return Retry(cause, fields={"outage_since": None}, if_final=ending)

    def _is_blameless(self) -> bool:
        """Whether the runtime died, and this session is not to blame.

        A runtime is shared, so its death costs no attempt, unless it keeps dying under this session.

        One that only waited for its model is the least likely cause. It outlasts a neighbour that is the cause.
        """
        has_died = self.has_runtime and isinstance(self.error, RuntimeGone | JournalLost)
        free_deaths = 3 * options().MAX_ATTEMPTS if self.progress.awaits_model else 1
        # guard: a runtime's death costs no attempt
        # guard: a session that kills runtimes is blamed
        return has_died and self.session.snoozes < free_deaths

    def _cause(self) -> str:
        error = self.error
        if isinstance(error, ProviderError) and not isinstance(error, Outage | Silence):
            return error_text(f"Agent {self.session.agent}: {error}")
        return error_text(error if isinstance(error, EXPECTED) else f"{type(error).__name__}: {error}")

    def _code(self) -> str:
        match self.error:
            case RuntimeGone() if self.has_runtime:  # its message ends with whatever the runtime last printed
                return "runtime:died"
            case Refuse():  # its words are all that it says
                return code_of_message(self.error.words)
        return code_of(self.error)
