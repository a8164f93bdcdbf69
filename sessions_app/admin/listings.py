"""The filters of lists, and the counts that link to them. A count runs the same filters as the list that it opens."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, ClassVar

from django.contrib import admin
from django.db.models import Model, QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.functional import cached_property
from django.utils.text import Truncator

from sessions_app.models import printable
from sessions_app.text.formatting import counted, plain
from sessions_app.web.scope import Scope, scope_of

from .admin_site import console_url, model_admin_of
from .paging import COUNT_CAP, capped_count

Choices = Iterable[tuple[Any, Any]]
Offered = Callable[[Scope], Choices]


class Filter(admin.SimpleListFilter):
    narrow: ClassVar[Callable[[Any, str], Any]]
    offered: ClassVar[Offered]

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        """List the offered choices, and the chosen value even if it is not offered, so that it can be cleared."""
        choices = {str(value): str(label) for value, label in type(self).offered(scope_of(request))}
        if (chosen := self.value()) is not None:
            choices.setdefault(chosen, Truncator(plain(chosen)).chars(60))
        return list(choices.items())

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset if (value := self.value()) is None else type(self).narrow(queryset, printable(value))


def offer(parameter: str, title: str, narrow: Callable[[Any, str], Any], offered: Offered = lambda scope: ()) -> Any:
    """Make a list filter that accepts any value. If no choices are `offered`, only links reach it."""
    members = {"parameter_name": parameter, "title": title, "narrow": narrow, "offered": offered}
    return type("Filter", (Filter,), members)


def one_of(parameter: str, title: str, choices: Choices) -> Any:
    """Make a list filter on a column with fixed choices. Django's own would read every row to find them."""
    return offer(parameter, title, lambda rows, value: rows.filter(**{parameter: value}), lambda scope: choices)


def named(parameter: str, title: str, choices: dict[str, tuple[str, Callable[[Any], Any]]]) -> Any:
    """Make a list filter whose choices each have a label and a query of their own."""
    labels = [(value, label) for value, (label, _) in choices.items()]

    def narrow(rows: Any, value: str) -> Any:
        return choices[value][1](rows) if value in choices else rows.none()

    return offer(parameter, title, narrow, lambda scope: labels)


def within(parameter: str, title: str, column: str) -> Any:
    def last(hours: int) -> Callable[[Any], Any]:
        return lambda rows: rows.filter(**{f"{column}__gt": timezone.now() - timedelta(hours=hours)})

    spans = {1: "The last hour", 24: "The last 24 h", 168: "The last week"}
    return named(parameter, title, {str(hours): (label, last(hours)) for hours, label in spans.items()})


def row_number(text: str) -> int:
    """Parse a row's number. Text that is not one gives 0, which no row has."""
    return int(text) if text.isdecimal() and len(text) < 18 else 0


class Listing:
    """One of the console's lists, with values for some of its filters."""

    def __init__(self, scope: Scope, model: type[Model], /, **chosen: object) -> None:
        self.scope, self.model = scope, model
        self.chosen = {name: str(value) for name, value in chosen.items()}

    def url(self, request: HttpRequest) -> str:
        """Return the URL of the filtered list, or "" if the user may not see all of it."""
        if not model_admin_of(self.model).lists_everything_for(request):
            return ""
        return console_url(f"sessions_app_{self.model._meta.model_name}_changelist", **self.chosen)

    def rows(self) -> QuerySet[Any]:
        model_admin = model_admin_of(self.model)
        filters = {each.parameter_name: each for each in model_admin.list_filter}
        rows: QuerySet[Any] = self.scope.narrow(model_admin.listed()).order_by(*model_admin.ordering)
        for name, value in self.chosen.items():
            rows = filters[name].narrow(rows, value)
        return rows

    @cached_property
    def count(self) -> int:
        """The number of rows, counted only up to `COUNT_CAP` + 1."""
        return capped_count(self.rows())

    @property
    def figure(self) -> str:
        return f"{COUNT_CAP:,}+" if self.count > COUNT_CAP else f"{self.count:,}"

    def counted(self, noun: str) -> str:
        return f"More than {counted(COUNT_CAP, noun)}" if self.count > COUNT_CAP else counted(self.count, noun)
