import re
from typing import Any

from django.contrib import admin
from django.db.models.functions import Left
from django.http import HttpRequest
from django.utils.html import format_html

from sdk_bridge.remote_protocols import PROTOCOLS
from sessions_app.engine.callbacks import inbox, webhooks
from sessions_app.models import Delivery, KeyedEvent, RejectedEvent
from sessions_app.text.formatting import plain

from . import access, cells, links, search
from .base import ConsoleAdmin, for_the_reader
from .listings import named, offer, one_of, row_number, within

PREVIEW_CHARACTERS = 140
DIALECTS = [
    *(dialect for protocol in PROTOCOLS.values() for dialect in protocol.dialects),
    webhooks.DIALECT,
    inbox.DIALECT,
]
RESERVED_STATUSES = [status for protocol in PROTOCOLS.values() for status in protocol.reserved_statuses]
RECENT = within("within", "time", "received_at")


@admin.register(Delivery)
class DeliveryAdmin(ConsoleAdmin):
    opened_by = ("view_delivery",)
    list_display = ["received", "verdict_badge", "to", "reported", "cause", "preview"]
    list_filter = [
        one_of("verdict__exact", "verdict", Delivery.Verdict.choices),
        one_of("dialect", "dialect", [(each, each) for each in DIALECTS]),
        named(
            "events", "keyed events", {"unclaimed": ("Unclaimed", lambda rows: rows.filter(verdict="early", call=None))}
        ),
        offer("key", "key", lambda rows, key: rows.filter(key=key, key__gt="")),
        RECENT,
    ]
    ordering = ["-received_at", "-id"]
    search_help_text = f"{search.HELP} Or a status, an event's key, or words of the reason for a rejection."
    page_template = "delivery.html"
    empty_text = (
        "Nothing has been posted to a callback URL, and no event has been sent. Each shows here with its verdict."
    )

    def listed_for(self, request: HttpRequest) -> Any:
        rows = self.listed().select_related("call__session").defer("body", "call__arguments")
        return rows.annotate(start=Left("body", PREVIEW_CHARACTERS + 1))

    def search(self, request: HttpRequest, rows: Any, term: str) -> Any:
        if term.lower() in RESERVED_STATUSES:
            return rows.filter(status=term.lower())
        if (with_key := rows.filter(key=term, key__gt="")).exists():
            return with_key
        if access.has(request, "view_session", "view_pendingcall") or search.named_by(request, term).session_ids:
            found = search.calls(request, rows, term, "call__")
        else:  # a search by words would give away the arguments
            found = rows.filter(call__name__iexact=term)
        others = [rows.filter(search.having_words("reason", term), verdict=Delivery.Verdict.REJECTED)]
        if number := re.fullmatch(r"(?:delivery )?(\d+)", term, re.IGNORECASE):
            others.append(rows.filter(pk=row_number(number[1])))
        if ids := [each.order_by().values("pk") for each in others if each.exists()]:
            return rows.filter(pk__in=found.order_by().values("pk").union(*ids))  # an OR would read every row
        return found

    def details(self, request: HttpRequest, row: Delivery) -> dict[str, Any]:
        kept = KeyedEvent.objects.filter(deliveries=row.pk, is_claimed=False).values_list("expires_at", flat=True)
        return {"kept_until": kept.first() if row.key else None}

    def received(self, delivery: Delivery) -> str:
        return cells.moment(delivery.received_at)

    @admin.display(description="Verdict")
    def verdict_badge(self, delivery: Delivery) -> str:
        return cells.badge(delivery.verdict)

    @for_the_reader
    @admin.display(description="Call")
    def to(self, request: HttpRequest, delivery: Delivery) -> str:
        key = format_html("<br><small>key {}</small>", plain(delivery.key)) if delivery.key else ""
        if not (call := delivery.call):
            return format_html("{}{}", "Unclaimed" if delivery.verdict == Delivery.Verdict.EARLY else "-", key)
        lines = "{} <small>{}</small><br>{}{}"
        return format_html(lines, plain(call.name), str(call.pk)[:8], links.in_session(request, call), key)

    def reported(self, delivery: Delivery) -> str:
        return format_html("{}<br><small>{}</small>", plain(delivery.report) or "-", delivery.dialect)

    @admin.display(description="Reason")
    def cause(self, delivery: Delivery) -> str:
        more = f" And {delivery.unrecorded:,} more, which were only counted." if delivery.unrecorded else ""
        return plain(delivery.reason) + more

    @admin.display(description="Body")
    def preview(self, delivery: Any) -> str:
        return cells.value(delivery.start, "body", limit=PREVIEW_CHARACTERS)


@admin.register(RejectedEvent)
class RejectedEventAdmin(DeliveryAdmin):
    opened_by = ("view_rejectedevent",)
    list_display = ["received", "to", "reported", "cause", "preview"]
    list_filter = [one_of("status", "status", [(each, each) for each in RESERVED_STATUSES]), RECENT]
    empty_text = "No callback has been rejected. Reserved statuses, such as “working”, and malformed bodies show here."

    def listed(self) -> Any:
        return RejectedEvent.objects.filter(verdict=Delivery.Verdict.REJECTED)
