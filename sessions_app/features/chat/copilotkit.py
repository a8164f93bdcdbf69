"""Adapting a run to CopilotKit's chat, which shows only messages. Files, failures and refusals become messages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ag_ui import core as ag

from sessions_app.engine.streams.client_state import Stored
from sessions_app.engine.streams.parts import LinkedFile, Part, Text
from sessions_app.engine.streams.runs import Run
from sessions_app.models import Message, StoredAttachment, Turn

STOPPED = "Stopped."


@dataclass(frozen=True)
class Refusal:
    """The reason why a run's request changed nothing, with the messages that tell the user."""

    reason: str
    parts: tuple[Part, ...]  # to follow the thread's own

    @property
    def ending(self) -> ag.RunErrorEvent:
        return ag.RunErrorEvent(message=self.reason, code="refused")


def notice(key: str, words: str, **metadata: bool) -> Text:
    """Return a message of Layover's own to the user. It is not stored, and no model reads it."""
    return Text(f"{key}:notice", "assistant", words, {"notice": True, **metadata})


@dataclass(frozen=True, kw_only=True)
class CopilotKitRun(Run):
    files_url: str  # an attachment's id follows it
    refusal: Refusal | None = None

    def read(self) -> Stored:
        stored = super().read()
        if not self.refusal:
            return stored
        ending = self.refusal.ending if stored.ending and not _asks_the_client(stored.ending) else stored.ending
        return replace(stored, parts=[*stored.parts, *self.refusal.parts], ending=ending)

    def parts(self, messages: list[Message], turns: list[Turn]) -> list[Part]:
        """Link each prompt's files, and add notices: of what is left out of those, and of a turn that ended badly."""
        files = {each.id: each.attachments for each in messages if each.role == "user" and each.attachments}
        parts_by_turn: dict[str, list[Part]] = {str(turn.id): [] for turn in turns}
        for part in super().parts(messages, turns):
            linked = self._with_files(part, files[part.id]) if isinstance(part, Text) and part.id in files else [part]
            parts_by_turn[part.id.partition(":")[0]] += linked
        for turn in turns:
            if turn.state in (Turn.State.FAILED, Turn.State.CANCELLED) and not turn.replaced:
                parts_by_turn[str(turn.id)].append(notice(str(turn.id), turn.error_for_owner or STOPPED))
        return [part for parts in parts_by_turn.values() for part in parts]

    def _with_files(self, prompt: Text, files: Sequence[StoredAttachment]) -> list[Part]:
        links = (
            LinkedFile(f"{self.files_url}{file.id}", file.name, file.media_type, file.is_picture) for file in files
        )
        linked = replace(prompt, files=tuple(links))
        losses = [f"{_as_code(file.name)}: {file.left_out}" for file in files if file.left_out]
        return [linked, notice(prompt.id, "\n\n".join(losses))] if losses else [linked]


def _as_code(name: str) -> str:
    """Quote a file's name as Markdown code, so that it stays plain text when the chat renders a notice."""
    return "`" + name.replace("`", "'") + "`"


def _asks_the_client(ending: ag.BaseEvent) -> bool:
    """Whether the run ends with an interrupt, or with calls of the front end's tools."""
    outcome = ending.outcome if isinstance(ending, ag.RunFinishedEvent) else None
    if isinstance(outcome, ag.RunFinishedSuccessOutcome):
        return bool(outcome.pending_tool_call_ids)
    return isinstance(outcome, ag.RunFinishedInterruptOutcome)
