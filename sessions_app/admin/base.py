"""The base class of the console's lists and pages."""

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, ClassVar

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import URLPattern, path
from django.utils.html import format_html

from sessions_app.text.formatting import plain
from sessions_app.web.scope import scope_of

from . import access, action_views, cells
from .actions import ACTIONS
from .admin_site import console_page
from .buttons import buttons
from .paging import CappedPaginator

# The search, the page, Django's mark for a page that does not exist, and those of a host's `raw_id_fields`.
OF_EVERY_LIST = {"q", "p", "e", "_popup", "_to_field"}
ARGUMENT_CHARACTERS = 600  # of a call's, in a list


def for_the_reader(column: Callable[..., Any]) -> Any:
    """Mark a list column as taking the request before the row. A column with a link needs that, to check access."""
    column.takes_request = True  # type: ignore[attr-defined]
    return column


class ConsoleAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    """A read-only model admin. Rows change only through `ACTIONS`, which call the engine's verbs."""

    opened_by: ClassVar[tuple[str, ...]]  # any of these permissions opens the list; the first shows all of it
    row_actions: ClassVar[str] = ""
    bulk_actions: ClassVar[str] = ""
    empty_text: ClassVar[str]
    page_template: ClassVar[str]

    actions = None
    change_list_template = "admin/sessions_app/list.html"
    list_per_page = 50
    list_max_show_all = 0
    search_fields = ["pk"]  # only so that Django shows the box: see `search`
    show_facets = admin.ShowFacets.NEVER
    show_full_result_count = False
    sortable_by = ()  # each list has the one order that an index serves

    def listed(self) -> Any:
        """Select the list's rows, before any filter."""
        return self.model._default_manager.all()

    def listed_for(self, request: HttpRequest) -> Any:
        """Select the list's rows with what its columns need, and without the kinds that this user may not see."""
        return self.listed()

    def search(self, request: HttpRequest, rows: Any, term: str) -> Any:
        raise NotImplementedError

    def details(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        """Return the template context that a row's page needs besides the row."""
        return {}

    # Access

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return access.has(request, *self.opened_by) and (obj is None or access.may_see(request, obj))

    def lists_everything_for(self, request: HttpRequest) -> bool:
        return access.has(request, self.opened_by[0])

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_add_permission = has_delete_permission = has_change_permission

    def get_urls(self) -> list[URLPattern]:
        """Route only the list and a row's page, and not Django's add, delete and history pages."""
        view, name = self.admin_site.admin_view, f"sessions_app_{self.opts.model_name}"
        return [
            path("", view(self.changelist_view), name=f"{name}_changelist"),
            path("<path:object_id>/change/", view(self.change_view), name=f"{name}_change"),
        ]

    def takes(self, parameter: str) -> bool:
        """Whether the list accepts this query parameter.

        Django would accept any lookup and any order, and with those a list's count gives away what the list does not
        show.
        """
        return parameter in OF_EVERY_LIST or any(each.parameter_name == parameter for each in self.list_filter)  # type: ignore[union-attr]

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        return self.takes(lookup)

    # The list

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        if unknown := [name for name in request.GET if not self.takes(name)]:
            messages.warning(request, f"This list has no filter or order “{plain(unknown[0])[:60]}”.")
            return redirect(request.path)
        if request.method == "POST":
            return action_views.confirm_selection(self, request)
        title = str(self.opts.verbose_name_plural).capitalize()
        context = {"title": title, "empty_text": self.empty_text, "bulk_actions": self.offered_in_bulk(request)}
        return super().changelist_view(request, context)

    def offered_in_bulk(self, request: HttpRequest) -> list[Any]:
        return [ACTIONS[name] for name in self.bulk_actions.split() if ACTIONS[name].is_open_to(request)]

    def get_queryset(self, request: HttpRequest) -> Any:
        return scope_of(request).narrow(self.listed_for(request))

    def get_list_display(self, request: HttpRequest) -> list[Any]:
        @admin.display(description="Actions")
        def actions(row: Any) -> str:
            return buttons(request, row, self.row_actions, request.get_full_path(), ARGUMENT_CHARACTERS)

        columns = self.columns(request)
        if self.offered_in_bulk(request):
            columns.insert(0, tick)
        if any(ACTIONS[name].is_open_to(request) for name in self.row_actions.split()):
            columns.append(actions)
        return columns

    def columns(self, request: HttpRequest) -> list[Any]:
        methods = [getattr(self, str(name)) for name in self.list_display]
        return [
            update_wrapper(partial(each, request), each) if hasattr(each, "takes_request") else each for each in methods
        ]

    def created(self, row: Any) -> str:
        return cells.moment(row.created_at)

    def get_list_display_links(self, request: HttpRequest, list_display: Any) -> Any:
        return [column for column in list_display if column is not tick][:1]

    def get_paginator(self, request: HttpRequest, queryset: Any, per_page: int, *args: Any, **kwargs: Any) -> Any:
        return CappedPaginator(queryset, per_page, request.GET.get("p", ""))

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        term = plain(search_term).strip().strip("\"'")
        return self.search(request, queryset, term) if term else queryset, False

    # A row's page

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        row = self.row(request, object_id)
        context = {"title": str(row), "opts": self.opts, "row": row, **self.details(request, row)}
        return console_page(request, self.page_template, context)

    def row(self, request: HttpRequest, key: object) -> Any:
        """Fetch a row that the user may see, or raise a 403 or a 404.

        The row need not be in the list, so a link to a call still works once the call has ended.
        """
        if not self.has_view_permission(request, row := self.row_in_scope(request, key)):
            raise PermissionDenied
        return row

    def row_in_scope(self, request: HttpRequest, key: object) -> Any:
        """Return a row to a user who may open its list, though they may not be allowed to see this one."""
        if not self.has_view_permission(request):
            raise PermissionDenied
        try:
            return get_object_or_404(scope_of(request).narrow(self.model._default_manager.all()), pk=key)
        except (ValidationError, ValueError):  # the key is malformed
            raise Http404 from None


@admin.display(
    description=format_html(
        '<input type="checkbox" id="lay-tick-all" autocomplete="off" aria-label="{}">', "Select this page"
    )
)
def tick(row: Any) -> str:
    """Make a row's checkbox. With autocomplete, the Back button would tick whichever row now has its place."""
    box = (
        '<input type="checkbox" id="lay-tick-{0}" name="_selected_action" value="{0}" autocomplete="off"'
        ' aria-label="Select {1}">'
    )
    return format_html(box, row.pk, plain(str(row)))
