"""What Layover tells a remote caller about a turn, in no protocol's words."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum

from .remote import Outcome, Question


class Phase(Enum):
    QUEUED = "queued"
    WORKING = "working"
    ASKING = "asking"  # it waits for the caller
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
        """No other status of its turn has it."""
        return f"{self.phase.value} {self.at.isoformat()} {self.question.id if self.question else ''}".strip()


@dataclass(frozen=True)
class HistoryMessage:
    """A caller's message, or a question that it has answered."""

    id: str
    text: str
    is_callers: bool


@dataclass(frozen=True)
class Report:
    turn_id: str
    session_name: str  # as its caller knows it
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
