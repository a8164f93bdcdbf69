"""The protocol-neutral reports that Layover gives a remote caller about a turn."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum

from .remote import Outcome, Question


class Phase(Enum):
    QUEUED = "queued"
    WORKING = "working"
    ASKING = "asking"  # the turn waits for the caller's answer
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class Status:
    phase: Phase
    at: datetime
    note: str = ""
    question: Question | None = None
    outcome: Outcome | None = None

    @property
    def key(self) -> str:
        """A key that is unique among the statuses of one turn."""
        return f"{self.phase.value} {self.at.isoformat()} {self.question.id if self.question else ''}".strip()


@dataclass(frozen=True)
class HistoryMessage:
    """A message in a turn's history: one from the caller, or a question that the caller has answered."""

    id: str
    text: str
    is_callers: bool


@dataclass(frozen=True)
class Report:
    turn_id: str
    session_name: str  # the name by which the caller knows the session
    status: Status
    history: tuple[HistoryMessage, ...] = ()
    left_out: tuple[tuple[str, str], ...] = ()  # each file's name, with what the model does not get of it


@dataclass(frozen=True)
class Subscriber:
    """An address that is sent a turn's report whenever its status changes."""

    name: str
    dialect: str
    url: str = field(repr=False)
    token: str = field(default="", repr=False)
    scheme: str = ""
    credentials: str = field(default="", repr=False)
