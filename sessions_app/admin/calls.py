from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.html import format_html

from sessions_app.formatting import since, until
from sessions_app.models import Call, PendingCall

from . import cells
from .base import ConsoleAdmin
from .buttons import with_buttons
from .why import why_call

CALL_ACTIONS = "approve deny resolve retry-call extend"


class StateFilter(admin.SimpleListFilter):
    title = parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [choice for choice in Call.State.choices if choice[0] != Call.State.SETTLED]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset.filter(state=self.value()) if self.value() in Call.State else queryset


@admin.register(PendingCall)
class PendingCallAdmin(ConsoleAdmin):
    list_display = ["name", "call_kind", "why", "timing"]
    list_filter = ["kind", StateFilter]
    ordering = ["deadline", "id"]
    search_fields = ["name__exact"]
    search_help_text = "A tool's name, or any id."
    session_field = "session"
    bulk_actions = tuple(CALL_ACTIONS.split())
    page_template = "pending_call.html"
    empty_text = "No turn waits for anything. Approvals, outside jobs and remote agents show here while they are open."

    def get_queryset(self, request: HttpRequest) -> QuerySet[Call]:
        calls = PendingCall.objects.select_related("session", "delegation")
        # A call's own page outlives its wait, so that a link in a chat message does too.
        return calls if request.resolver_match and "object_id" in request.resolver_match.kwargs else calls.open()

    def get_list_display(self, request: HttpRequest) -> list[Any]:
        return with_buttons(request, self.list_display, CALL_ACTIONS)

    @admin.display(description="Kind")
    def call_kind(self, call: Call) -> str:
        return format_html("{}<br>{}", call.kind, cells.badge(call.status))

    @admin.display(description="Why, and with what")
    def why(self, call: Call) -> str:
        arguments = cells.value(call.arguments, "arguments", call.pk, 600) if call.arguments else ""
        return format_html("{}: {}{}", cells.session_link(call.session, call.pk), why_call(call), arguments)

    @admin.display(description="Age and deadline")
    def timing(self, call: Call) -> str:
        lines = "{} old<br>times out in {}<br><small>{}</small>"
        return format_html(lines, since(call.created_at), until(call.deadline), cells.moment(call.deadline))
