"""Publishing a session's changes, and its draft as it grows. Neither ever blocks."""

import time
from typing import Any

from django.db import transaction

from sdk_bridge.copilot.events import DELTA
from sdk_bridge.jsontext import well_formed
from sessions_app.models import Session
from sessions_app.redaction import StreamRedactor

from . import mailboxes, over_redis
from .mailboxes import Broadcast, DraftPiece, channel_of

WHOLE_SECONDS = 1.0
RESENT_A_SECOND = 5_000  # characters, so a short draft is sent whole more often
LONGEST_WHOLE = 50_000  # characters. A follower that joins a longer draft waits until it is stored.


def announce_change(session: Session) -> None:
    channel = channel_of(session)
    transaction.on_commit(lambda: _send(channel, None))


class Drafter:
    """Publishes each piece of a draft, and now and then all of it, for followers that came late or missed one."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._message = self._text = ""
        self._redactor: StreamRedactor | None = None
        self._whole_at = 0.0

    def hear(self, events: list[Any]) -> None:
        """Publish the text that these runtime events add to the draft.

        Call it with none at a tick, to resend the draft.
        """
        sent = len(self._text)
        for event in events:
            message, more = event.data.get("messageId"), event.data.get("deltaContent")
            if event.type == DELTA and isinstance(message, str) and isinstance(more, str):
                if message != self._message or not self._redactor:
                    self._send_from(sent)
                    self._message, self._text, self._redactor, sent = message, "", StreamRedactor(), 0
                self._text += self._redactor.feed(well_formed(more))
            elif event.type == "assistant.message" and message == self._message and self._redactor:
                self._text += self._redactor.rest()
        pause = min(WHOLE_SECONDS, len(self._text) / RESENT_A_SECOND)
        is_time = time.monotonic() - self._whole_at >= pause and len(self._text) <= LONGEST_WHOLE
        self._send_from(0 if is_time else sent)

    def _send_from(self, offset: int) -> None:
        if text := self._text[offset:]:
            session = self._session
            _send(channel_of(session), DraftPiece(str(session.pk), session.fence, self._message, offset, text))
            self._whole_at = self._whole_at if offset else time.monotonic()


def _send(channel: str, broadcast: Broadcast) -> None:
    if address := over_redis.url():
        over_redis.send(address, channel, broadcast)
    else:
        mailboxes.deliver(channel, broadcast)
