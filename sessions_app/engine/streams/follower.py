"""Following one run, as AG-UI events."""

from copy import deepcopy

from sessions_app.engine.pubsub.mailboxes import DraftPiece

from .client_state import ClientState, EventWithId
from .loop import FollowingLoop
from .runs import Run


class Follower(FollowingLoop[EventWithId]):
    def __init__(self, run: Run, last_id: str = "") -> None:
        super().__init__(run.channel, (run.started(), ""))
        self._run, self._client = run, ClientState(last_id)
        self._fence = -1  # of the latest piece

    @property
    def has_ended(self) -> bool:
        return self._client.has_ended

    def read_rows(self) -> list[EventWithId]:
        stored = self._run.read()
        client = deepcopy(self._client)  # a snapshot may need another query
        events = client.catch_up(stored)
        self._client = client
        return events

    def needs_read(self, pieces: list[DraftPiece]) -> bool:
        """Whether these pieces come from an advance that is not known yet.

        They then wait for a read, which has what comes before them.
        """
        if not (ours := self._ours(pieces)):
            return False
        known = self._fence, self._client.writer and self._client.writer.fence
        self._fence = ours[-1].fence
        return self._fence not in known

    def add_pieces(self, pieces: list[DraftPiece]) -> list[EventWithId]:
        return [events for piece in self._ours(pieces) for events in self._client.add_piece(piece)]

    def _ours(self, pieces: list[DraftPiece]) -> list[DraftPiece]:
        return [piece for piece in pieces if piece.session == str(self._run.session_id)]
