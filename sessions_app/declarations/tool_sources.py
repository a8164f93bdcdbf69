"""One description of a tool, whatever its source. It is all that the engine knows about tools."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from .arguments import Arguments

APPROVERS = ("staff", "owner")

RUNS_HANDLER: dict[str, bool] = {}  # for each registered kind of call, whether its tool needs a handler


class HandlerFailed(Exception):
    """A handler has failed, with a message that is written for the model."""


class FailureReported(HandlerFailed):
    """Another program says that the call failed, as for a missing file. That is no bug, so it has no traceback."""


class HandlerCutOff(Exception):
    """The work was handed to another program, and contact was lost. It may have taken effect."""

    def __init__(self, message: str, *, is_worth_repeating: bool = True) -> None:
        super().__init__(message)
        self.is_worth_repeating = is_worth_repeating


class HandlerNotStarted(Exception):
    """A handler could not start its work, so it is safe to try again."""


@dataclass(frozen=True, kw_only=True)
class ToolDescription:
    name: str
    description: str
    arguments: Arguments
    kind: str  # of the call that the model's use of it becomes
    handler: Callable[..., Any] | None = None
    idempotent: bool = False
    needs_approval: bool = False
    approver: str = "staff"
    shown: bool = False  # a session's owner sees its arguments and its result
    is_result: Callable[[Any], Any] | None = None  # says which of a webhook's bodies ends a deferred call
    needs_public_url: bool = False  # it hands out callback URLs
    time_limit: timedelta | None = None  # None stands for the setting of its kind
    approval_time_limit: timedelta | None = None


class ToolSource(ABC):
    """Anything that may stand among an agent's `tools`."""

    name: str

    @abstractmethod
    def describe(self) -> Iterable[ToolDescription]:
        """Return the tools that this source gives the model.

        Raises if a signature gives no schema. It is called often.
        """

    def name_prefix(self) -> str:
        """Return the prefix of the source's tool names, if only a running server can list them. Otherwise ""."""
        return ""

    def secrets(self) -> Iterable[str]:
        """Return the source's credentials, which are kept out of whatever is logged, stored or shown."""
        return ()

    def faults(self) -> Iterable[tuple[str, str]]:
        """Return each fault of the declaration with its remedy, for the system checks."""
        return ()
