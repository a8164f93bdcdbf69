"""Loading a session at its last checkpoint, and giving it the next prompt or the results that it waits for."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from sdk_bridge.copilot.config import SessionConfig, ToolSpec
from sdk_bridge.copilot.conversation import Conversation
from sdk_bridge.copilot.journal import Journal
from sdk_bridge.copilot.runtime import Runtime
from sessions_app.agents import Agent
from sessions_app.conf import options
from sessions_app.models import Call, Session, Turn

from . import reading, structured
from .errors import TurnFailure
from .loaded import Slot

# The tools with which the model looks after a command that was approved and is still running.
SHELL_COMPANIONS = ("read_bash", "stop_bash")


@dataclass(frozen=True)
class Owed:
    """The calls whose outcome the stored conversation lacks: the last one for each request."""

    calls: list[Call]  # of the turn in hand
    left_over: list[Call]  # of an earlier turn that was cancelled or failed

    @classmethod
    def to(cls, turn: Turn) -> "Owed":
        rows = Call.objects.filter(session=turn.session_id, handed_over_at=None, parent=None)
        latest = {call.request_id: call for call in rows.select_related("terminal_event")}.values()
        return cls(
            [call for call in latest if call.turn_id == turn.id],
            [call for call in latest if call.turn_id != turn.id],
        )

    @cached_property
    def ready(self) -> list[Call]:
        """The model reads a step's results together, but a built-in tool runs as soon as it is approved."""
        settled = [call for call in self.calls if call.state == Call.State.SETTLED]
        return settled if self.complete else [call for call in settled if call.builtin]

    @property
    def complete(self) -> bool:
        return all(call.state == Call.State.SETTLED for call in self.calls)


class Handover:
    def __init__(self, runtime: Runtime, slot: Slot, session: Session, agent: Agent) -> None:
        self._runtime, self._slot, self._session = runtime, slot, session
        self._config = session_config(agent, session)
        if (held := slot.conversation) and not self._is_current(held):
            slot.unload()  # a resume would keep the stale copy and ignore our journal

    def can_answer(self, calls: Iterable[Call]) -> bool:
        """The runtime holds these calls' requests, or can restore them."""
        if self._slot.conversation:
            return True
        restorable = self._stored.requests if self._runtime.protocol.restores_calls else {}
        return all(call.request_id in restorable for call in calls)

    def give(self, turn: Turn, owed: Owed) -> Conversation:
        if not owed.calls:
            endings = zip(owed.left_over, reading.results(owed.left_over), strict=True)
            if owed.left_over:
                self._slot.unload()
                self._stored.close({call.tool_call_id: result for call, result in endings})
            self._load().send(structured.prompt(turn))
        elif self.can_answer(owed.calls):
            for call, answer in zip(owed.ready, reading.answers(owed.ready), strict=True):
                self._load().answer(call.request_id, answer)
        else:
            self._stored.close({call.tool_call_id: reading.RESULT_FOLLOWS for call in owed.calls})
            self._load().send(reading.follow_up(owed.calls))
        return self._load()

    def _is_current(self, held: Conversation) -> bool:
        """The journal only grows, and only a committed copy stays loaded, so its size names a checkpoint."""
        here = (self._runtime, self._config, self._session.journal_size)
        return (held.runtime, held.config, len(held.journal.content)) == here

    def _load(self) -> Conversation:
        if not self._slot.conversation:
            self._slot.conversation = Conversation(self._runtime, str(self._session.id), self._config, self._stored)
        return self._slot.conversation

    @cached_property
    def _stored(self) -> Journal:
        size = self._session.journal_size
        pieces = self._session.checkpoints.filter(fence__lt=self._session.fence).values_list("piece", flat=True)
        content = b"".join(map(zlib.decompress, pieces)) if size else b""
        if len(content) != size:
            raise TurnFailure(f"The session's checkpoints hold {len(content):,} of its {size:,} bytes of journal.")
        return Journal(content)


def session_config(agent: Agent, session: Session) -> SessionConfig:
    if not agent.provider and not options().GITHUB_TOKEN:
        raise TurnFailure(f"Agent {agent.name} has no provider, and this worker has no COPILOT_GITHUB_TOKEN.")
    builtin = (*agent.builtin_tools, *(SHELL_COMPANIONS if "bash" in agent.builtin_tools else ()))
    return SessionConfig(
        model=agent.model,
        instructions=agent.instructions,
        provider=agent.provider,
        tools=tuple(ToolSpec(tool.name, tool.description, tool.arguments.schema) for tool in agent.tools),
        builtin_tools=builtin,
        # Only built-in tools touch files.
        working_directory=options().WORKSPACES.absolute() / str(session.id) if builtin else None,
    )
