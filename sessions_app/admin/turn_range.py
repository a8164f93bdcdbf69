"""The range of turns that a session's page shows. Live updates keep that range, and add new turns below it."""

import math
from dataclasses import dataclass

from .listings import row_number

TURNS_PER_PAGE = 10
MOST_TURNS = 50  # on a page that grows


@dataclass(frozen=True)
class TurnRange:
    page: int
    grows: bool  # later turns are added to it, and do not start another page
    count: int  # of the session's turns

    @property
    def first(self) -> int:
        return (self.page - 1) * TURNS_PER_PAGE + 1

    @property
    def last(self) -> int:
        return min(self.first + (MOST_TURNS if self.grows else TURNS_PER_PAGE) - 1, self.count)

    @property
    def earlier_page(self) -> int | None:
        return self.page - 1 or None

    @property
    def later_page(self) -> int | None:
        return _page_of(self.last + 1) if self.last < self.count else None

    @property
    def query(self) -> dict[str, int]:
        """The parameters with which `turn_range` gives this range again."""
        return {"page": self.page, "grows": int(self.grows)}


def turn_range(page: str, grows: str, *, named: int, current: int, count: int) -> TurnRange:
    """Choose the `page` that was asked for, or else that of the `named` turn, or else start at the `current` turn's."""
    asked, last = row_number(page) or _page_of(named), _page_of(count)
    number = min(asked or _page_of(current), last)
    return TurnRange(number, grows == "1" if grows else not asked or number == last, count)


def _page_of(turn_number: int) -> int:
    return math.ceil(turn_number / TURNS_PER_PAGE)
