from typing import Any

from django.contrib import admin
from django.db.models import OuterRef, QuerySet, Subquery
from django.http import HttpRequest

from sessions_app.formatting import plain
from sessions_app.models import OutboundAttempt, OutboundCallback

from . import cells
from .base import ConsoleAdmin
from .buttons import with_buttons


@admin.register(OutboundCallback)
class OutboundCallbackAdmin(ConsoleAdmin):
    """It shows the caller's host and never the URL, which holds the caller's token."""

    list_display = ["created", "status", "session", "host", "attempts", "last_answer"]
    list_filter = ["state"]
    ordering = ["-created_at", "-pk"]
    search_fields = ["subagent_name__exact"]
    search_help_text = "The caller's name for the agent, the caller's call id, or any id."
    session_field = "turn__session"
    bulk_actions = ("resend",)
    page_template = "outbound.html"
    empty_text = "No remote agent has delegated to this site. Declare an agent with serve_remote=True."

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        latest = OutboundAttempt.objects.filter(callback=OuterRef("pk")).order_by("-id").values("answer")[:1]
        rows = OutboundCallback.objects.select_related("turn__session").defer("outcome", "turn__prompt", "turn__output")
        return rows.annotate(answer=Subquery(latest))

    def get_list_display(self, request: HttpRequest) -> list[Any]:
        return with_buttons(request, self.list_display, "resend")

    def details(self, request: HttpRequest, row: OutboundCallback) -> dict[str, Any]:
        return {"tries": row.tries.order_by("-id")[:200]}

    def created(self, callback: OutboundCallback) -> str:
        return cells.moment(callback.created_at)

    def status(self, callback: OutboundCallback) -> str:
        return cells.badge(callback.status)

    def session(self, callback: OutboundCallback) -> str:
        return cells.session_link(callback.turn.session)

    def last_answer(self, callback: Any) -> str | None:
        return callback.answer and plain(callback.answer)[:200]
