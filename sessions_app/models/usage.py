"""Tokens and cost, as sums over the entries that each record one model request."""

from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass
from decimal import Decimal
from typing import Any, Self
from uuid import UUID

from django.db.models import Count, Q, Sum

USAGE = "usage"  # the kind of those entries
SUMMED = ["input_tokens", "output_tokens", "cost"]  # the indexes have them, so that a sum need not read the entries
NANO = Decimal("1e-9")


@dataclass(frozen=True)
class Usage:
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    unpriced_requests: int = 0
    known_cost: Decimal = Decimal()  # in US dollars, of the other requests

    @property
    def cost(self) -> Decimal | None:
        """The cost in US dollars, or None if the price of any request is unknown."""
        return None if self.unpriced_requests else self.known_cost

    def __add__(self, other: Self) -> Self:
        return type(self)(*(ours + theirs for ours, theirs in zip(astuple(self), astuple(other), strict=True)))

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> Self:
        """Make a `Usage` from a row that was aggregated with `sums`."""
        dollars = Decimal(f"{(row['nanos'] * NANO).normalize():f}")  # with no trailing zeros, and no exponent
        return cls(row["count"], row["read"], row["written"], row["count"] - row["priced"], dollars)


def sums(path: str = "") -> dict[str, Any]:
    """Return the aggregates that `Usage.of` reads.

    `path` leads to the entries, such as "entries__". With none, the rows must be of the kind `USAGE`.
    """
    return {
        "count": Count(f"{path}created_at", filter=Q(**{f"{path}kind": USAGE}) if path else None),
        "priced": Count(f"{path}cost"),
        "read": Sum(f"{path}input_tokens", default=0),
        "written": Sum(f"{path}output_tokens", default=0),
        "nanos": Sum(f"{path}cost", default=0),
    }


def usage_of_turns(turns: Iterable[Any]) -> dict[UUID, Usage]:
    """Return each turn's usage by its id, including the turns of its child sessions at any depth."""
    if not (turns := list(turns)):
        return {}
    rows, parent = type(turns[0]).objects.order_by(), "session__parent_call__turn"
    totals = {turn.pk: Usage() for turn in turns}
    counts_for, level = {key: key for key in totals}, Q(pk__in=totals)
    while found := list(rows.filter(level).values("pk", parent).annotate(**sums("entries__"))):
        for row in found:
            top = counts_for[row["pk"]] = counts_for.get(row["pk"]) or counts_for[row[parent]]
            totals[top] += Usage.of(row)
        level = Q(**{f"{parent}__in": [row["pk"] for row in found]})
    return totals
