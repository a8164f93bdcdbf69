"""Showing a turn's text on a terminal as it is written."""

import threading
from collections.abc import Callable

from ag_ui import core as ag

from sessions_app import engine
from sessions_app.engine.background import run_in_background
from sessions_app.models import Turn
from sessions_app.text.formatting import plain

END_SECONDS = 5
TAKEN_BACK = "  (The text above is taken back.)\n"


class DraftPrinter:
    """A printer of a turn's text as it streams in.

    It has its own thread, since the command's thread may be doing the turn's work.
    """

    def __init__(self, turn: Turn, write: Callable[[str], object]) -> None:
        self._write, self._lock = write, threading.Lock()
        self._is_mid_line = False
        self.last_text = ""
        self._thread = run_in_background("layover-run-text", lambda: self._follow(turn))

    def say(self, text: str, *, on_new_line: bool = True) -> None:
        with self._lock:
            self._write("\n" * (on_new_line and self._is_mid_line) + text)
            self._is_mid_line = not text.endswith("\n") if text else self._is_mid_line and not on_new_line

    def wait_for_end(self) -> None:
        self._thread.join(END_SECONDS)

    def _follow(self, turn: Turn) -> None:
        is_models = False
        for event in engine.follow(turn):
            match event:
                case ag.TextMessageStartEvent():
                    is_models, self.last_text = event.role == "assistant", ""
                case ag.TextMessageContentEvent() if is_models:
                    self.last_text += event.delta
                    self.say(plain(event.delta), on_new_line=False)
                case ag.TextMessageEndEvent():
                    self.say("")
                case ag.MessagesSnapshotEvent() if self.last_text:
                    if self.last_text not in (message.content for message in event.messages):
                        self.say(TAKEN_BACK)
                        self.last_text = ""
