"""What the console's lists and pages share."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse

from . import actions, search

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
    AnyPaginator = Paginator[Any]
else:
    ModelAdmin = admin.ModelAdmin
    AnyPaginator = Paginator

COUNT_CAP = 1000


def capped_count(rows: QuerySet[Any], cap: int = COUNT_CAP) -> int:
    """At most one more than the cap."""
    return rows.order_by().values("pk")[: cap + 1].count()


class CappedPaginator(AnyPaginator):
    """Counts only a little way past the page that is asked for."""

    cap = COUNT_CAP

    @cached_property
    def count(self) -> int:
        return capped_count(self.object_list, self.cap)  # type: ignore[arg-type]


class ConsoleAdmin(ModelAdmin):
    """Read-only: rows change through `actions`, which call the engine's verbs."""

    bulk_actions: ClassVar[tuple[str, ...]] = ()
    empty_text: ClassVar[str]
    page_template: ClassVar[str]
    session_field: ClassVar[str] = ""  # if set, the search also takes any id that leads to a session

    change_list_template = "admin/sessions_app/list.html"
    list_per_page = 50
    list_max_show_all = 0
    show_facets = admin.ShowFacets.NEVER
    show_full_result_count = False
    sortable_by = ()  # each list has the one order that an index serves

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def get_paginator(self, request: HttpRequest, queryset: Any, per_page: int, *args: Any, **kwargs: Any) -> Any:
        paginator, page = CappedPaginator(queryset, per_page), request.GET.get("p", "")
        if page.isdecimal():
            paginator.cap = max(COUNT_CAP, (int(page[:6]) + 5) * per_page)
        return paginator

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        if self.session_field and (found := search.sessions_for(search_term)):
            return queryset.filter(**{f"{self.session_field}__in": found}), False
        return super().get_search_results(request, queryset, search_term)

    def get_actions(self, request: HttpRequest, action_location: Any = None) -> dict[str, Any]:
        """Each leads to the page that confirms it."""

        def confirm(name: str) -> Any:
            def go(_: Any, request: HttpRequest, rows: QuerySet[Any]) -> HttpResponse:
                ids = rows.values_list("pk", flat=True)[: actions.MOST_ROWS]
                return redirect(actions.ACTIONS[name].url(ids, request.get_full_path()))

            return go

        allowed = [name for name in self.bulk_actions if actions.ACTIONS[name].is_open_to(request)]
        return {name: (confirm(name), name, f"{actions.ACTIONS[name].label} selected") for name in allowed}

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        title = str(self.opts.verbose_name_plural).capitalize()
        return super().changelist_view(request, {"title": title, "empty_text": self.empty_text})

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        row = self.row(request, object_id)
        return self.page(request, self.page_template, {"title": str(row), "row": row, **self.details(request, row)})

    def details(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        return {}

    def row(self, request: HttpRequest, object_id: str) -> Any:
        if not self.has_view_permission(request):
            raise PermissionDenied
        if (row := self.get_object(request, object_id)) is None:
            raise Http404
        return row

    def page(self, request: HttpRequest, template: str, context: dict[str, Any]) -> HttpResponse:
        request.current_app = self.admin_site.name
        context = {**self.admin_site.each_context(request), "opts": self.opts, **context}
        return TemplateResponse(request, f"admin/sessions_app/{template}", context)
