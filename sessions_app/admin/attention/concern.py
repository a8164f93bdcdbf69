from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from django.db.models import Max
from django.utils.text import Truncator

from sessions_app.admin.listings import Listing
from sessions_app.admin.paging import COUNT_CAP

ROWS_SHOWN = 5
CAUSES_SHOWN = 10
ERROR_CHARACTERS = 300


@dataclass(frozen=True)
class Concern:
    title: str
    text: str  # for a listing, it starts with the count
    target: Any  # the row or the `Listing` that the title opens
    actions: str = ""  # the names of the actions to offer, if the target is a row
    state: str = "failed"  # gives its colour

    @property
    def key(self) -> str:
        """An id that stays the same while the concern lasts, so that it keeps its place on a live page."""
        return f"{self.title} {self.target.chosen if isinstance(self.target, Listing) else self.target.pk}"


def shorten(error: str) -> str:
    return Truncator(error).chars(ERROR_CHARACTERS)


def for_each_row(title: str, listing: Listing, words: Callable[[Any], str], actions: str = "") -> Iterator[Concern]:
    rows = list(listing.rows()[:ROWS_SHOWN])
    yield from (Concern(title, words(row), row, actions) for row in rows)
    if len(rows) == ROWS_SHOWN and (more := listing.count - ROWS_SHOWN) > 0:
        rest = "And many more" if listing.count > COUNT_CAP else f"And {more:,} more"
        yield Concern(rest, f"{listing.counted('row')} in all: {title.lower()}.", listing)


def by_cause(listing: Listing, latest: str, **columns: str) -> Iterator[tuple[Listing, Any]]:
    """Split a listing by some of its filters, each given with its column. Yield each part with its latest row.

    A row's count, words and link then all come from one listing. `latest` is a column of times, and orders the parts.
    """
    groups = listing.rows().values_list(*columns.values()).annotate(last=Max(latest))
    for *values, _ in groups.order_by("-last", *columns.values()):
        part = Listing(listing.scope, listing.model, **listing.chosen, **dict(zip(columns, values, strict=True)))
        if row := part.rows().order_by(f"-{latest}").first():  # it may have moved on meanwhile
            yield part, row


def for_each_cause(causes: Iterable[Concern], everything: Listing) -> Iterator[Concern]:
    shown = list(islice(causes, CAUSES_SHOWN + 1))
    yield from shown[:CAUSES_SHOWN]
    if len(shown) > CAUSES_SHOWN:
        text = f"{everything.counted('row')} in all: {shown[0].title.lower()}."
        yield Concern("And more causes", text, everything)
