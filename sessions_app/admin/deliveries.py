from datetime import timedelta
from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.db.models.functions import Left
from django.http import HttpRequest
from django.utils import timezone
from django.utils.html import format_html

from sdk_bridge.remote_protocols import PROTOCOLS
from sessions_app.models import Delivery, RejectedEvent

from . import cells
from .base import ConsoleAdmin

PREVIEW_CHARACTERS = 140
DIALECTS = [dialect for protocol in PROTOCOLS.values() for dialect in protocol.dialects]
RESERVED_STATUSES = [status for protocol in PROTOCOLS.values() for status in protocol.reserved_statuses]


class RecentFilter(admin.SimpleListFilter):
    title, parameter_name = "time", "within"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("1", "The last hour"), ("24", "The last 24 h"), ("168", "The last week")]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if (hours := self.value()) not in dict(self.lookup_choices):
            return queryset
        return queryset.filter(received_at__gt=timezone.now() - timedelta(hours=int(hours or 0)))


def one_of(field: str, choices: list[str]) -> type[admin.SimpleListFilter]:
    """A filter on fixed choices. Django's own would read every row to find them."""

    class Filter(admin.SimpleListFilter):
        title = parameter_name = field

        def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
            return [(choice, choice) for choice in choices]

        def queryset(self, request: HttpRequest, queryset: Any) -> Any:
            return queryset.filter(**{field: self.value()}) if self.value() in choices else queryset

    return Filter


@admin.register(Delivery)
class DeliveryAdmin(ConsoleAdmin):
    list_display = ["received", "verdict_badge", "to", "status", "reason", "dialect", "preview"]
    list_filter = ["verdict", one_of("dialect", [*DIALECTS, "plain"]), RecentFilter]
    ordering = ["-received_at", "-id"]
    search_fields = ["status__exact", "call__name__exact"]
    search_help_text = "A status, a tool's name, or any id."
    session_field = "call__session"
    page_template = "delivery.html"
    empty_text = "Nothing has been posted to a callback URL. Each request shows here with its verdict."

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        rows = super().get_queryset(request).select_related("call__session").defer("body", "call__arguments")
        with_preview: QuerySet[Any] = rows.annotate(start=Left("body", PREVIEW_CHARACTERS + 1))
        return with_preview

    def received(self, delivery: Delivery) -> str:
        return cells.moment(delivery.received_at)

    @admin.display(description="Verdict")
    def verdict_badge(self, delivery: Delivery) -> str:
        more = f" and {delivery.unrecorded:,} more" if delivery.unrecorded else ""
        return format_html("{}{}", cells.badge(delivery.verdict), more)

    @admin.display(description="Call")
    def to(self, delivery: Delivery) -> str:
        return format_html("{}<br>{}", delivery.call.name, cells.session_link(delivery.call.session, delivery.call_id))

    @admin.display(description="Body")
    def preview(self, delivery: Any) -> str:
        return cells.value(delivery.start, "body", limit=PREVIEW_CHARACTERS)


@admin.register(RejectedEvent)
class RejectedEventAdmin(DeliveryAdmin):
    list_display = ["received", "to", "status", "reason", "dialect", "preview"]
    list_filter = [one_of("status", RESERVED_STATUSES), RecentFilter]
    empty_text = "No callback has been rejected. Reserved statuses, such as “working”, and malformed bodies show here."

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).filter(verdict=Delivery.Verdict.REJECTED)
