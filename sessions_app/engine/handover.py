"""Loading a session at its last checkpoint, and giving it the next prompt or the results that it waits for."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sdk_bridge.copilot.config import SessionConfig, ToolSpec
from sdk_bridge.copilot.conversation import Conversation
from sdk_bridge.copilot.journal import Journal
from sdk_bridge.copilot.runtime import Runtime
from sdk_bridge.providers.notes import Notes
from sessions_app.agents import Agent
from sessions_app.conf import options
from sessions_app.models import Call, Session, Turn

from . import reading, structured
from .errors import TurnFailure
from .loaded import Slot

# The tools with which the model looks after a command that was approved and is still running.
SHELL_COMPANIONS = ("read_bash", "stop_bash")
FOLDER = "\n\nYour working folder is {}. Commands start there, and the file tools take absolute paths."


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
    def __init__(self, runtime: Runtime, slot: Slot, session: Session, config: SessionConfig) -> None:
        self._runtime, self._slot, self._session, self._config = runtime, slot, session, config
        if (held := slot.conversation) and not self._is_current(held):
            slot.unload()  # a resume would keep the stale copy and ignore our journal

    def can_answer(self, calls: Iterable[Call]) -> bool:
        """The runtime holds these calls' requests, or can restore them."""
        if self._slot.conversation:
            return True
        restorable = self._stored.requests if self._runtime.protocol.restores_calls else {}
        return all(call.request_id in restorable for call in calls)

    def give(self, turn: Turn, owed: Owed) -> Conversation:
        if turn.before_model:
            self._load().go_on()
        elif not owed.calls:
            endings = zip(owed.left_over, reading.results(owed.left_over), strict=True)
            if owed.left_over or (self._slot.conversation and self._slot.conversation.before_model):
                self._slot.unload()  # it still waits for the turn before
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
        return (held.runtime, held.config, len(held.journal.content)) == here and not held.compacted

    def _load(self) -> Conversation:
        if not self._slot.conversation:
            notes = Notes(b"".join(zlib.decompress(notes) for _, notes in self._checkpoints if notes))
            session_id = str(self._session.id)
            self._slot.conversation = Conversation(self._runtime, session_id, self._config, self._stored, notes)
        return self._slot.conversation

    @cached_property
    def _checkpoints(self) -> list[tuple[Any, Any]]:
        earlier = self._session.checkpoints.filter(fence__lt=self._session.fence)
        return list(earlier.values_list("piece", "notes")) if self._session.journal_size else []

    @cached_property
    def _stored(self) -> Journal:
        size = self._session.journal_size
        content = b"".join(zlib.decompress(piece) for piece, _ in self._checkpoints)
        if len(content) != size:
            raise TurnFailure(f"The session's checkpoints hold {len(content):,} of its {size:,} bytes of journal.")
        return Journal(content)


def session_config(agent: Agent, session: Session) -> SessionConfig:
    if not agent.provider and not options().GITHUB_TOKEN:
        raise TurnFailure(f"Agent {agent.name} has no provider, and this worker has no COPILOT_GITHUB_TOKEN.")
    builtin = (*agent.builtin_tools, *(SHELL_COMPANIONS if "bash" in agent.builtin_tools else ()))
    folder = options().WORKSPACES.absolute() / str(session.id) if builtin else None  # only built-in tools touch files
    return SessionConfig(
        model=agent.model,
        instructions=agent.instructions + (FOLDER.format(folder) if folder else ""),
        provider=agent.provider,
        tools=tuple(ToolSpec(tool.name, tool.description, tool.arguments.schema) for tool in agent.tools),
        builtin_tools=builtin,
        working_directory=folder,
    )
