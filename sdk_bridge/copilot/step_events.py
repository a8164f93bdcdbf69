"""The events that the gateway makes itself, in the runtime's vocabulary. None of them is in the journal. No I/O."""

import uuid
from collections.abc import Iterable

from sdk_bridge.providers.history import Delta, RequestUsage
from sdk_bridge.providers.offer import Change

from .events import COMMENTARY, DELTA, MESSAGE, REASONING, REQUEST_CHANGED, TOOLS_CHANGED, USAGE_KEYS, Event
from .framing import Message

ALWAYS_GIVEN = ("input", "output", "cached", "cache_written")


class StepEvents:
    def __init__(self, model: str) -> None:
        self._model = model
        self._events: list[Event] = []
        self._drafts: dict[int, tuple[str, list[str]]] = {}  # the id and the text of each message that was begun
        self.reply_id = ""

    def take(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    def add_delta(self, delta: Delta) -> None:
        if delta.text:
            if delta.message not in self._drafts:
                self._drafts[delta.message] = _new_id(), []
            message_id, pieces = self._drafts[delta.message]
            pieces.append(delta.text)
            phase = {"phase": COMMENTARY} if delta.is_commentary else {}
            self._add(DELTA, {"messageId": message_id, "deltaContent": delta.text, **phase}, ephemeral=True)

    def add_usage(self, usage: RequestUsage, ending: str) -> None:
        counts = {USAGE_KEYS[name]: value for name, value in vars(usage).items() if value or name in ALWAYS_GIVEN}
        data = {"model": self._model, **counts, "finishReason": ending or "broken_off"}
        self._add("assistant.usage", data, ephemeral=True)

    def add_changes(self, changes: Iterable[Change]) -> None:
        for change in changes:
            about_tools = {"tools": list(change.tools), "leftOut": change.leaves_out} if change.tools else {}
            self._add(TOOLS_CHANGED if change.tools else REQUEST_CHANGED, {"text": change.text, **about_tools})

    def add_reply(self, text: str, commentary: list[str], thoughts: list[str]) -> None:
        """Add the events for a reply's thoughts and commentary, and set `reply_id`.

        The runtime makes the event for the reply's text, and the gateway then gives it `reply_id` as its message id.
        """
        if thoughts:
            self._add(REASONING, {"reasoningId": _new_id(), "content": "\n\n".join(thoughts)})
        for remark in commentary:
            self._add(MESSAGE, {"messageId": self._id_for(remark), "content": remark, "phase": COMMENTARY})
        self.reply_id, self._drafts = self._id_for(text), {}

    def _id_for(self, text: str) -> str:
        """Return the id of the first draft that led to this text, or a new id."""
        for number, (message_id, pieces) in self._drafts.items():
            if text.startswith("".join(pieces)):
                del self._drafts[number]
                return message_id
        return _new_id()

    def _add(self, kind: str, data: Message, *, ephemeral: bool = False) -> None:
        self._events.append(Event(_new_id(), kind, data, ephemeral))


def _new_id() -> str:
    return str(uuid.uuid4())
