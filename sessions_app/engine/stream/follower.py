"""Following one run, as AG-UI events."""

from copy import deepcopy

from sessions_app.engine.news.mailboxes import Piece

from .loop import FollowingLoop
from .runs import Run
from .telling import Telling, Told


class Follower(FollowingLoop[Told]):
    def __init__(self, run: Run, last_id: str = "") -> None:
        super().__init__(run.channel, (run.started(), ""))
        self._run, self._telling = run, Telling(last_id)
        self._fence = -1  # of the latest piece

    @property
    def has_ended(self) -> bool:
        return self._telling.has_ended

    def read_rows(self) -> list[Told]:
        stored = self._run.read()
        telling = deepcopy(self._telling)  # a snapshot may need another query
        told = telling.catch_up(stored)
        self._telling = telling
        return told

    def needs_read(self, pieces: list[Piece]) -> bool:
        """A draft of an advance that is not known yet waits for a read, which has what comes before it."""
        if not (ours := self._ours(pieces)):
            return False
        known = self._fence, self._telling.writer and self._telling.writer.fence
        self._fence = ours[-1].fence
        return self._fence not in known

    def add_pieces(self, pieces: list[Piece]) -> list[Told]:
        return [told for piece in self._ours(pieces) for told in self._telling.add_piece(piece)]

    def _ours(self, pieces: list[Piece]) -> list[Piece]:
        return [piece for piece in pieces if piece.session == str(self._run.session_id)]
