from datetime import timedelta
from typing import Any

from django.contrib import admin
from django.db.models import DurationField, ExpressionWrapper, F, OuterRef, Q, QuerySet, Value
from django.http import HttpRequest
from django.utils import timezone
from django.utils.html import format_html

from sessions_app.formatting import plain, since
from sessions_app.models import Call, Delegation, PendingCall

from . import access, cells, links, search
from .arguments import arguments_of, subject_of
from .base import ConsoleAdmin, for_the_reader
from .listings import named, offer, one_of
from .paging import has_any
from .session_filters import agents
from .why import time_left, why_call

NEAR = timedelta(hours=1)


def _kinds(question: Any) -> list[str]:
    return [kind for kind in Call.Kind.values if question(Call(kind=kind).behaviour)]


def _near_deadline(rows: Any) -> Any:
    """Within an hour of it. If it waits for no person, three quarters of its time have to be gone too."""
    now = timezone.now()
    age, left = Value(now) - F("created_at"), F("deadline") - Value(now)
    soon = rows.filter(deadline__lt=now + NEAR).exclude(state=Call.State.UNKNOWN)
    soon = soon.filter(kind__in=_kinds(lambda kind: kind.times_out))
    soon = soon.alias(age=age, thrice_left=ExpressionWrapper(left * 3, DurationField()))
    return soon.filter(Q(kind__in=_kinds(lambda kind: kind.needs_person)) | Q(age__gt=F("thrice_left")))


def _due(rows: Any) -> Any:
    ids = [each.objects.ready().order_by().values("pk") for each in (Call, Delegation)]
    return rows.filter(pk__in=ids[0].union(ids[1]))


def _in_state(state: Call.State) -> tuple[str, Any]:
    return str(state.label), lambda rows: rows.filter(state=state)


@admin.register(PendingCall)
class PendingCallAdmin(ConsoleAdmin):
    opened_by = ("view_pendingcall", "approve_call", "deny_call", "answer_call")
    list_display = ["call", "call_kind", "why", "timing"]
    list_filter = [
        one_of("kind__exact", "kind", Call.Kind.choices),
        named(
            "state",
            "state",
            {
                **{state.value: _in_state(state) for state in Call.State if state != Call.State.SETTLED},
                "due": ("Waiting for a worker", _due),
                "near_deadline": ("Near its deadline", _near_deadline),
            },
        ),
        offer("agent", "agent", lambda rows, name: rows.filter(session__agent=name), agents),
        offer("tool", "tool", lambda rows, name: rows.filter(name=name)),
    ]
    ordering = ["deadline", "id"]
    search_help_text = search.HELP
    row_actions = "approve change deny answer wake resolve retry-call extend"
    bulk_actions = "approve deny wake resolve retry-call extend"
    page_template = "pending_call.html"
    empty_text = "No turn waits for anything. Approvals, questions and other waits show here while they are open."

    def listed(self) -> Any:
        asking = has_any(Call.objects.open().filter(parent=OuterRef("pk")))
        calls = PendingCall.objects.select_related("session__watch", "delegation").open()
        return calls.annotate(is_asking=asking)  # type: ignore[no-redef]

    def listed_for(self, request: HttpRequest) -> QuerySet[Call]:
        calls: QuerySet[Call] = self.listed()
        if access.has(request, "view_pendingcall", "view_session"):
            return calls
        approvals = _kinds(lambda kind: kind.is_approval) if access.has(request, "approve_call", "deny_call") else []
        questions = _kinds(lambda kind: "answer" in kind.decisions) if access.has(request, "answer_call") else []
        return calls.filter(kind__in=[*approvals, *questions])

    def lists_everything_for(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request) and access.has(request, "view_pendingcall", "view_session")

    def search(self, request: HttpRequest, rows: Any, term: str) -> Any:
        return search.calls(request, rows, term)

    def call(self, call: Call) -> str:
        return format_html("{} <small>{}</small>", plain(call.name), str(call.pk)[:8])

    @admin.display(description="Kind")
    def call_kind(self, call: Call) -> str:
        return format_html("{}<br>{}", call.kind, cells.badge(call.status))

    @for_the_reader
    @admin.display(description="Why, and with what")
    def why(self, request: HttpRequest, call: Call) -> str:
        session = links.in_session(request, call)
        return format_html(
            "{}: {}{}", session, plain(why_call(call)), subject_of(call, limit=600) or arguments_of(call, limit=600)
        )

    @admin.display(description="Age and deadline")
    def timing(self, call: Call) -> str:
        deadline = "" if call.ends_on_server else cells.moment(call.deadline)
        lines = "{} old<br>{}<br><small>{}</small>"
        return format_html(lines, since(call.created_at), time_left(call), deadline)
