"""Checking the replies that a runtime gets from a model directly, with no gateway. No I/O.

The runtime treats every stop reason as a success. If a reply was cut off and continued, it keeps only the last piece.
"""

from sdk_bridge.error_codes import join_code, name_in
from sdk_bridge.providers.history import Ending
from sdk_bridge.providers.thoughts import separate
from sdk_bridge.providers.wires.completions import ending_of

from .errors import TurnError
from .events import DELTA, MESSAGE, Event


class RuntimeReplies:
    def __init__(self) -> None:
        self._reason = ""  # the latest request's stop reason. Old runtimes give none.
        self._cuts = 0  # since the last message
        self._drafts: dict[object, list[str]] = {}  # the deltas since the last message, by message id
        self._earlier_pieces: list[str] | None = []  # of the last message. None if they cannot be identified.

    def receive(self, event: Event) -> None:
        data = event.data
        if event.type == "assistant.usage" and data.get("interactionType") != "conversation-compaction":
            self._reason = str(data.get("finishReason") or "")
            self._cuts += ending_of(self._reason) is Ending.CUT
        elif event.type == DELTA:
            self._drafts.setdefault(data.get("messageId"), []).append(data.get("deltaContent") or "")
        elif event.type == MESSAGE:
            self._drafts.pop(data.get("messageId"), None)
            pieces = ["".join(deltas) for deltas in self._drafts.values()] if self._cuts else []
            self._earlier_pieces = pieces if len(pieces) <= self._cuts else None  # some came from failed attempts
            self._cuts, self._drafts = 0, {}

    def raise_unless_finished(self) -> None:
        """Raise `TurnError` if the last reply may be incomplete, so it must not end the turn or have its calls run."""
        reason = "length" if self._earlier_pieces is None else self._reason
        if reason and ending_of(reason) is not Ending.FINISHED:
            message = f"The model stopped its reply for the reason “{reason[:200]}”, so it may be incomplete."
            raise TurnError(message, transient=False, code=join_code("model", "stopped", name_in(reason)))

    def answer(self, last_piece: str, *, is_typed: bool) -> str:
        """Join the pieces of a reply that was cut off and continued, without their thoughts.

        A typed answer in several pieces gives "", since an overlap between them could silently change a value.
        """
        if is_typed and self._earlier_pieces:
            return ""
        return "".join(separate(piece).text for piece in [*(self._earlier_pieces or ()), last_piece])
