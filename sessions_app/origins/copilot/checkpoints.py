"""The stored form of a conversation: each checkpoint holds the next piece of the journal, and of the notes."""

import zlib
from typing import Any

from django.utils.functional import cached_property

from sdk_bridge.copilot.journal import Journal
from sdk_bridge.providers.notes import Notes
from sessions_app.engine.db import release_connection
from sessions_app.engine.errors import TurnFailure
from sessions_app.models import Checkpoint, Session

from .shared_values import pack_piece, unpack_pieces


def checkpoint_rows(session: Session, piece: bytes, notes: bytes, resume_seconds: float | None) -> list[Any]:
    """Return the rows to insert for what a conversation has gained since the session's last checkpoint."""
    rows: list[Any] = []
    checkpoint = Checkpoint(
        session=session,
        fence=session.fence,
        piece=pack_piece(session.pk, piece, rows),
        notes=zlib.compress(notes, 1) if notes else None,
        resume_seconds=resume_seconds,
    )
    return [checkpoint, *rows]


class StoredConversation:
    """A session's checkpoints, joined. They are read when they are first needed."""

    def __init__(self, session: Session) -> None:
        self._session = session

    @cached_property
    def journal(self) -> Journal:
        size = self._session.journal_size
        content = bytearray()
        pieces = unpack_pieces(self._session.pk, (piece for _, piece, _ in self._rows))
        release_connection()
        for (cut_at, *_), piece in zip(self._rows, pieces, strict=True):
            content[len(content) if cut_at is None else cut_at :] = piece
        if len(content) != size:
            raise TurnFailure(f"The session's checkpoints hold {len(content):,} of its {size:,} bytes of journal.")
        return Journal(bytes(content))

    def notes(self) -> Notes:
        return Notes(b"".join(zlib.decompress(notes) for *_, notes in self._rows if notes))

    @cached_property
    def _rows(self) -> list[tuple[Any, Any, Any]]:
        # guard: a restore reads only earlier checkpoints
        earlier = Checkpoint.objects.filter(session=self._session, fence__lt=self._session.fence)
        return list(earlier.values_list("cut_at", "piece", "notes")) if self._session.journal_size else []
