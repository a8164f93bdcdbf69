"""How one run of a job can end. Each outcome may carry further `fields` to write into the job's row."""

from dataclasses import dataclass, field
from typing import Any, Self

from sessions_app.engine.errors import code_of, error_text


@dataclass(frozen=True)
class JobError:
    """Why a run did not succeed. People read the `message`, and code looks only at the `code`."""

    code: str = ""
    message: str = ""

    @classmethod
    def of(cls, error: BaseException) -> Self:
        return cls(code_of(error), error_text(error))


NO_ERROR = JobError()


@dataclass(frozen=True)
class _Outcome:
    fields: dict[str, Any] = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True)
class Done(_Outcome):
    """The outcome of a job that is finished."""

    error = NO_ERROR


@dataclass(frozen=True)
class Snooze(_Outcome):
    """The outcome that runs a job again after a pause, and uses up no attempt.

    If it `is_counted`, it adds to the row's `snoozes`.
    """

    seconds: float
    error: JobError = NO_ERROR
    is_counted: bool = True


@dataclass(frozen=True)
class Retry(_Outcome):
    """The outcome that runs a job again after a back-off, or after `seconds`.

    With no attempt left, it fails instead.
    """

    error: JobError
    seconds: float | None = None
    if_final: dict[str, Any] = field(default_factory=dict)  # the fields of that `Fail`


@dataclass(frozen=True)
class Fail(_Outcome):
    """The outcome of a job that is given up."""

    error: JobError


JobOutcome = Done | Snooze | Retry | Fail
