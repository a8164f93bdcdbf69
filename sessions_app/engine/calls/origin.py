"""A session's origin: who runs it, and so what a prompt, a cancel, a settled call and a turn's end mean for it."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from sessions_app.engine.db import LOCK_SESSION, MARK_DUE, Lease, Statement, on_row
from sessions_app.engine.errors import Conflict
from sessions_app.engine.jobs import Host, JobOutcome
from sessions_app.engine.wake import ADVANCE, mark_due, wake
from sessions_app.models import Call, Session, Turn
from sessions_app.models.plugins import ADVANCED_ORIGINS

from .kind import KINDS, CallKind


class OriginWords:
    """What the console says of an origin's sessions. An empty text leaves it to the console's usual words."""

    no_prompt = "The agent went on without a prompt."

    def where(self, session: Session) -> str:
        """Say where the session runs, for its heading."""
        return ""

    def why_turn(self, session: Session, turn: Turn) -> str:
        """Say why an open turn waits."""
        return ""

    def why_call(self, call: Call) -> str:
        """Say why an open call waits, or what became of a settled one's result."""
        return ""

    def time_left(self, call: Call) -> str:
        return ""

    def what_is_missing(self, session: Session) -> str:
        """Say what the end of the transcript lacks."""
        return ""

    def facts(self, session: Session) -> Any:
        """Return a value that changes whenever these words do."""


class Origin:
    """An origin whose sessions another program runs. By default, Layover only records them."""

    name: str  # of up to 16 characters
    words = OriginWords()

    @classmethod
    def register(cls) -> None:
        ORIGINS[cls.name] = cls()
        if issubclass(cls, AdvancedOrigin):
            ADVANCED_ORIGINS.add(cls.name)

    def refusal(self, session: Session, verb: str, turn: Turn | None = None) -> str:
        """Say why Layover cannot `prompt`, `attach` a file, `cancel` or `retry` here. Empty if it can."""
        return "" if verb == "cancel" else f"Another program runs {session}, so Layover cannot {verb} there."

    def take_prompt(self, session: Session) -> None:
        """Lock the session, and arrange for the turn that is about to be added to start."""
        raise NotImplementedError

    def defers_cancel(self, turn: Turn, actor: str) -> bool:
        """Ask whoever runs the turn to stop it. False means that it is to end here, now."""
        return False

    def go_on(self, session_id: UUID) -> None:
        """Note that the session has something new to act on, such as a queued turn behind one that has ended."""

    def kind_of(self, call: Call) -> CallKind:
        return KINDS[call.kind]

    def prepare_call(self, call: Call) -> None:
        """Adjust one of Layover's own calls, just before it is inserted."""

    def check_decision(self, call: Call, *, ok: bool) -> None:
        """Raise `Conflict` if a person may not make this decision on an open call just now."""

    def is_decided(self, call: Call) -> bool:
        """Whether an open call has a person's decision that has yet to take effect."""
        return False

    def can_extend(self, call: Call) -> bool:
        return bool(call.deadline)

    def settling(self, call: Call) -> list[Statement]:
        """Return the first statements of a call's settling. The very first has to lock the session."""
        return [on_row(LOCK_SESSION, call.session_id)]

    def after_settling(self, call: Call) -> None:
        pass

    def prune(self) -> None:
        """Delete what the origin keeps of sessions that have been pruned."""


class AdvancedOrigin(Origin):
    """An origin whose sessions Layover's workers run, one advance at a time."""

    def advance(self, lease: Lease[Session], turn: Turn, host: Host) -> JobOutcome | None:
        """Take a turn to its next checkpoint, which ends the lease or takes the next. Or return what is to follow."""
        raise NotImplementedError

    def edit_prompt(self, turn: Turn, prompt: str, attachments: Sequence[Any]) -> Turn:
        """Replace a turn, and all after it, with a new one that has this prompt. A chat's Edit does this."""
        raise NotImplementedError

    def regenerate(self, turn: Turn) -> Turn:
        """Have the model answer a turn's prompt again, in a new turn."""
        raise NotImplementedError

    def rest(self, session: Session, host: Host) -> None:
        """Drop what the worker keeps of a session that was woken with no open turn, as after a cancel."""

    def refusal(self, session: Session, verb: str, turn: Turn | None = None) -> str:
        return ""

    def take_prompt(self, session: Session) -> None:
        mark_due(session.id)  # guard: a prompt locks the session

    def go_on(self, session_id: UUID) -> None:
        mark_due(session_id)

    def settling(self, call: Call) -> list[Statement]:
        return [on_row(MARK_DUE, call.session_id)]

    def after_settling(self, call: Call) -> None:
        wake(ADVANCE, call.session_id)


ORIGINS: dict[str, Origin] = {}


def origin_of(row: Session | Call) -> Origin:
    return ORIGINS[row.origin]


def kind_of(call: Call) -> CallKind:
    return ORIGINS[call.origin].kind_of(call)


def require(session: Session, verb: str, turn: Turn | None = None) -> None:
    """Raise `Conflict` if the session's origin refuses this verb."""
    if refusal := origin_of(session).refusal(session, verb, turn):
        raise Conflict(refusal)
