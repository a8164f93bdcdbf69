"""The stored form of a conversation: each checkpoint holds the next piece of the journal, and of the notes."""

import zlib
from typing import Any

from django.utils.functional import cached_property

from sdk_bridge.copilot.conversation import Conversation
from sdk_bridge.copilot.journal import Journal
from sdk_bridge.providers.notes import Notes
from sessions_app.engine.db.connections import release_connection
from sessions_app.engine.errors import TurnFailure
from sessions_app.models import Checkpoint, Session


def next_checkpoint(session: Session, conversation: Conversation, resume_seconds: float | None) -> Checkpoint:
    """What the conversation has gained since the session's last checkpoint, as a row to save."""
    notes = conversation.notes.take_unsaved()
    return Checkpoint(
        session=session,
        fence=session.fence,
        piece=zlib.compress(conversation.journal.content[session.journal_size :], 1),
        notes=zlib.compress(notes, 1) if notes else None,
        resume_seconds=resume_seconds,
    )


class StoredConversation:
    """A session's checkpoints, joined. They are read when they are first needed."""

    def __init__(self, session: Session) -> None:
        self._session = session

    @cached_property
    def journal(self) -> Journal:
        size = self._session.journal_size
        content = b"".join(zlib.decompress(piece) for piece, _ in self._rows)
        if len(content) != size:
            raise TurnFailure(f"The session's checkpoints hold {len(content):,} of its {size:,} bytes of journal.")
        return Journal(content)

    def notes(self) -> Notes:
        return Notes(b"".join(zlib.decompress(notes) for _, notes in self._rows if notes))

    @cached_property
    def _rows(self) -> list[tuple[Any, Any]]:
        # guard: a restore reads only earlier checkpoints
        earlier = Checkpoint.objects.filter(session=self._session, fence__lt=self._session.fence)
        rows = list(earlier.values_list("piece", "notes")) if self._session.journal_size else []
        release_connection()
        return rows
