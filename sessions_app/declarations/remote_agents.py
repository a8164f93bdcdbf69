"""An agent in another deployment, as a source of one tool."""

import re
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field

from sdk_bridge import jsontext
from sdk_bridge.credentials import basic_credentials
from sdk_bridge.remote_interface import RemoteClient
from sdk_bridge.remote_protocols import PROTOCOLS

from .arguments import Arguments
from .tool_sources import ToolDescription, ToolSource
from .tools import Approver, ToolContext, approver_faults, common_faults

REMOTE_URL = re.compile(r"https?://[^/\s?#@]+(/[^\s?#]*)?")

Task = Annotated[str, Field(min_length=1, description="The whole task. The agent sees nothing else.")]


def _delegate(
    message: Task,
    outputSchema: Annotated[
        dict[str, Any] | None, Field(description="A JSON Schema for the answer. Leave it out for prose.")
    ] = None,
) -> None:
    """Define by its signature the arguments with which a model calls a remote agent. It is never called."""


@dataclass(frozen=True, eq=False)
class RemoteAgent(ToolSource):
    """An agent in another deployment, used as a tool. For a Layover agent, `url` ends in `/agents/<name>`.

    protocol: "eve" or "a2a".
    output_schema: applies when the model gives none, or an empty one.
    callbacks: with False, the result is only ever fetched by polling.
    shown: the session's owner sees its task and its answer.
    """

    name: str
    _: KW_ONLY
    description: str
    url: str
    protocol: str = "eve"
    token: str = field(default="", repr=False)
    basic_auth: tuple[str, str] | None = field(default=None, repr=False)
    output_schema: dict[str, Any] | None = None
    callbacks: bool = True
    needs_approval: bool = False
    deadline: timedelta | None = None
    approval_deadline: timedelta | None = None
    approver: Approver = "staff"
    shown: bool = False

    @cached_property
    def arguments(self) -> Arguments:
        return Arguments(_delegate, ToolContext)

    def client(self) -> RemoteClient:
        return PROTOCOLS[self.protocol].client(self.url, token=self.token, basic_auth=self.basic_auth)

    def describe(self) -> Iterator[ToolDescription]:
        yield ToolDescription(
            name=self.name,
            description=str(self.description),
            arguments=self.arguments,
            kind="remote",
            needs_approval=self.needs_approval,
            approver=self.approver,
            shown=self.shown,
            needs_public_url=self.callbacks,
            time_limit=self.deadline,
            approval_time_limit=self.approval_deadline,
        )

    def secrets(self) -> Iterator[str]:
        yield self.token
        match self.basic_auth:  # a system check reports any other shape
            case (str(user), str(password)):
                yield from basic_credentials(user, password)

    def faults(self) -> Iterator[tuple[str, str]]:
        yield from common_faults(self, "callbacks", "needs_approval", "shown")
        yield from approver_faults(self)
        pair = self.basic_auth if self.basic_auth is not None else ("", "")
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2 and all(isinstance(each, str) for each in pair)
        if not (is_pair and isinstance(self.token or "", str)):
            yield f"The credentials of {self.name} cannot be sent.", "`token` is text, and `basic_auth` two texts."
        try:
            jsontext.dumps(dict(self.output_schema or {}))
        except (TypeError, ValueError):
            remedy = "Give a JSON Schema as a dict, such as a pydantic model's `model_json_schema()`."
            yield f"The output_schema of {self.name} is not JSON.", remedy
        if not (isinstance(self.url, str) and REMOTE_URL.fullmatch(self.url)):
            remedy = "Use an http or https URL with no query. Credentials go in `token` or `basic_auth`."
            yield f"The URL of {self.name} cannot be used.", remedy
        if self.protocol not in PROTOCOLS:
            yield f"{self.name} has the unknown protocol {self.protocol!r}.", f"Choose from: {', '.join(PROTOCOLS)}."
        elif extra := PROTOCOLS[self.protocol].missing_extra():
            yield f"{self.name} speaks {self.protocol}, which is not installed.", f"Install the extra `{extra}`."
