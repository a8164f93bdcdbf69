"""The waits that a handler may return to park its turn, and two ready-made tools that return one."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, TypedDict

from django.utils.functional import Promise
from pydantic import AwareDatetime, Field

from .tools import tool

LONGEST = timedelta(days=366)
MAX_KEY_CHARACTERS = 255
MAX_QUESTION_CHARACTERS = 16_000
MAX_CHOICES = 50
MAX_CHOICE_CHARACTERS = 500


class WaitPlan(TypedDict):
    """A wait as JSON, so that it can be kept while its session is locked."""

    kind: str
    seconds: float | None  # until its deadline, if the wait says
    columns: dict[str, Any]  # of its call


class Wait(ABC):
    @abstractmethod
    def plan(self) -> WaitPlan: ...


@dataclass(frozen=True)
class Ask(Wait):
    """A wait for a person's answer, which the model then reads. With `choices`, it has to be one of them."""

    question: str
    choices: Sequence[str] = ()
    _: KW_ONLY
    timeout: timedelta | None = None

    def __post_init__(self) -> None:
        if isinstance(self.choices, str | Promise) or not isinstance(self.choices, Iterable):
            raise TypeError(f"The choices have to be a list, not {type(self.choices).__name__}.")
        choices = dict.fromkeys(_checked_text("choice", each, MAX_CHOICE_CHARACTERS) for each in self.choices)
        if len(choices) > MAX_CHOICES:
            raise ValueError(f"There are {len(choices):,} choices. The limit is {MAX_CHOICES}.")
        vars(self).update(
            question=_checked_text("question", self.question, MAX_QUESTION_CHARACTERS), choices=tuple(choices)
        )
        _check_timeout(self.timeout)

    def plan(self) -> WaitPlan:
        columns = {"question": self.question, "choices": list(self.choices) or None}
        return WaitPlan(kind="question", seconds=_seconds(self.timeout), columns=columns)


@dataclass(frozen=True)
class Sleep(Wait):
    """A wait for a length of time, or until a moment. One that has passed ends at once."""

    when: timedelta | datetime

    def __post_init__(self) -> None:
        if not isinstance(self.when, timedelta | datetime):
            raise TypeError(f"Sleep takes a timedelta or a datetime, not {type(self.when).__name__}.")
        if isinstance(self.when, datetime) and self.when.utcoffset() is None:
            raise ValueError(f"{self.when} has no time zone. Give it one, as timezone.make_aware does.")
        if self._length() > LONGEST:
            raise ValueError(f"That is a sleep of {self._length().days:,} days. The limit is a year.")

    def plan(self) -> WaitPlan:
        """Return the timer's plan.

        The database's clock decides what has passed. It counts whole milliseconds on SQLite, so 0 s becomes -1 s.
        """
        if isinstance(self.when, timedelta):
            return WaitPlan(kind="timer", seconds=_seconds(self.when) if self.when > timedelta(0) else -1, columns={})
        moment = max(self.when, datetime.now(UTC) - LONGEST)  # a database cannot store every year
        return WaitPlan(kind="timer", seconds=None, columns={"wakes_at": moment.isoformat()})

    def _length(self) -> timedelta:
        return self.when if isinstance(self.when, timedelta) else self.when - datetime.now(UTC)


@dataclass(frozen=True)
class WaitFor(Wait):
    """A wait for an event with this key. The model reads the event's output."""

    key: str
    _: KW_ONLY
    timeout: timedelta | None = None

    def __post_init__(self) -> None:
        vars(self).update(key=event_key(self.key))
        _check_timeout(self.timeout)

    def plan(self) -> WaitPlan:
        return WaitPlan(kind="event", seconds=_seconds(self.timeout), columns={"key": self.key})


def event_key(key: object) -> str:
    """Validate an event's key, and return it without the white space around it."""
    if not isinstance(key, str) or not key.strip() or not key.strip().isprintable():
        raise ValueError("An event's key must be printable text that is not empty.")
    return _checked_text("key", key.strip(), MAX_KEY_CHARACTERS)


def _checked_text(what: str, value: object, limit: int) -> str:
    if isinstance(value, tuple | list | dict):
        raise TypeError(f"A {what} must be one text, not a {type(value).__name__} such as {str(value)[:60]}.")
    if value is None or not (text := str(value)).strip():
        raise ValueError(f"A {what} must be text that is not empty.")
    if len(text) > limit:
        raise ValueError(f"The {what} has {len(text):,} characters. The limit is {limit:,}.")
    return text


def _check_timeout(timeout: object) -> None:
    if timeout is not None and not (isinstance(timeout, timedelta) and timedelta(0) < timeout <= LONGEST):
        raise ValueError(f"The timeout must be a positive timedelta of up to a year, not {timeout!r}.")


def _seconds(length: timedelta | None) -> float | None:
    return None if length is None else length.total_seconds()


@tool(idempotent=True, shown=True)
def ask_user(
    question: Annotated[str, Field(min_length=1)],
    choices: Annotated[list[str] | None, Field(description="The only answers allowed. Leave it out for any.")] = None,
) -> Ask:
    """Ask the user a question, and wait for the answer."""
    return Ask(question, choices or ())


@tool(idempotent=True, shown=True)
def sleep(
    seconds: Annotated[int | None, Field(ge=1, le=int(LONGEST.total_seconds()))] = None,
    until: Annotated[
        AwareDatetime | None, Field(description="With its offset, as in 2030-01-07T09:00:00+01:00.")
    ] = None,
) -> Sleep:
    """Wait for so many seconds, or until a moment, for up to a year. Give one of the two. Says what time it then is."""
    if (seconds is None) == (until is None):
        raise ValueError("Give either `seconds` or `until`.")
    return Sleep(until or timedelta(seconds=seconds or 0))
