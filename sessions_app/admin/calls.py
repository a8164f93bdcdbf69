from datetime import timedelta
from typing import Any

from django.contrib import admin
from django.db.models import DurationField, ExpressionWrapper, F, OuterRef, Q, QuerySet, Value
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.text import capfirst

from sessions_app.engine.calls.kind import KINDS
from sessions_app.models import Call, Delegation, PendingCall, kind_choices
from sessions_app.text.formatting import plain, since

from . import access, cells, links, search
from .admin_site import console_page
from .arguments import arguments_of, subject_of
from .base import ARGUMENT_CHARACTERS, ConsoleAdmin, for_the_reader
from .deadlines import first_to_end, is_above_any, with_calls_above
from .listings import named, offer
from .paging import has_any
from .performing import as_it_is, name_of
from .session_filters import agents
from .why import time_left, why_call, why_cancelled

NEAR = timedelta(hours=1)
# Each of these permissions shows a call only for as long as its action applies to the call.
SHOW_WHILE_THEY_APPLY = ("resolve_call", "extend_call", "retry_call")


def _kinds(question: Any) -> list[str]:
    return [name for name, kind in KINDS.items() if question(kind)]


def _near_deadline(rows: Any) -> Any:
    """Keep the calls that time out within an hour.

    Unless a call, or one below it, waits for a person, three quarters of its time have to be gone too.
    """
    now = timezone.now()
    age, left = Value(now) - F("created_at"), F("deadline") - Value(now)
    soon = rows.filter(deadline__lt=now + NEAR).exclude(state=Call.State.UNKNOWN)
    soon = soon.filter(kind__in=_kinds(lambda kind: kind.times_out))
    soon = soon.alias(age=age, thrice_left=ExpressionWrapper(left * 3, DurationField()))
    for_person = Q(kind__in=_kinds(lambda kind: kind.needs_person))
    return soon.filter(for_person | Q(age__gt=F("thrice_left")) | is_above_any(Call.objects.open().filter(for_person)))


def _due(rows: Any) -> Any:
    ids = [each.objects.ready().order_by().values("pk") for each in (Call, Delegation)]
    return rows.filter(pk__in=ids[0].union(ids[1]))


def _in_state(state: Call.State) -> tuple[str, Any]:
    return str(state.label), lambda rows: rows.filter(state=state)


@admin.register(PendingCall)
class PendingCallAdmin(ConsoleAdmin):
    opened_by = ("view_pendingcall", "approve_call", "deny_call", "answer_call", *SHOW_WHILE_THEY_APPLY)
    list_display = ["call", "call_kind", "why", "timing"]
    list_filter = [
        offer("kind__exact", "kind", lambda rows, kind: rows.filter(kind=kind), lambda scope: kind_choices()),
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
    ordering = [F("deadline").asc(nulls_last=True), "id"]
    search_help_text = search.HELP
    row_actions = "approve change deny answer wake resolve retry-call extend"
    bulk_actions = "approve deny wake resolve retry-call extend"
    page_template = "pending_call.html"
    empty_text = "No turn waits for anything. Approvals, questions and other waits show here while they are open."
    search = staticmethod(search.calls)

    def listed(self) -> Any:
        asking = has_any(Call.objects.open().filter(parent=OuterRef("pk")))
        calls = PendingCall.objects.select_related("session__watch", "watched", "delegation").open()
        return with_calls_above(calls).annotate(is_asking=asking)

    def listed_for(self, request: HttpRequest) -> QuerySet[Call]:
        calls: QuerySet[Call] = self.listed()
        if access.has(request, "view_pendingcall", "view_session", "extend_call"):
            return calls
        approvals = [Call.Kind.PERMISSION] if access.has(request, "approve_call", "deny_call") else []
        questions = _kinds(lambda kind: "answer" in kind.decisions) if access.has(request, "answer_call") else []
        shown = Q(kind__in=[*approvals, *questions])
        if access.has(request, "resolve_call"):
            shown |= Q(kind__in=_kinds(lambda kind: "resolve" in kind.decisions), deadline__isnull=False)
        if access.has(request, "retry_call"):
            shown |= Q(state=Call.State.UNKNOWN)
        return calls.filter(shown)

    def lists_everything_for(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request) and access.has(request, "view_pendingcall", "view_session")

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        """Show a call. A user who has just acted on it, and so may no longer see it, is told only its state."""
        call = self.row_in_scope(request, object_id)
        if access.may_see(request, call) or not access.has(request, *SHOW_WHILE_THEY_APPLY):
            return super().change_view(request, object_id)
        context = {"title": capfirst(name_of(request, call)), "opts": self.opts, "facts": [("state", as_it_is(call))]}
        return console_page(request, "facts.html", context)

    def details(self, request: HttpRequest, row: Call) -> dict[str, Any]:
        cause = why_cancelled(row.session) if row.status == "cancelled" else ""
        return {"deadline": (first_to_end(row) if row.is_open else row).deadline, "why_cancelled": cause}

    def call(self, call: Call) -> str:
        return format_html("{} <small>{}</small>", plain(call.name), str(call.pk)[:8])

    @admin.display(description="Kind")
    def call_kind(self, call: Call) -> str:
        return format_html("{}<br>{}", call.kind, cells.badge(call.status))

    @for_the_reader
    @admin.display(description="Why, and with what")
    def why(self, request: HttpRequest, call: Call) -> str:
        session = links.in_session(request, call)
        subject = subject_of(call, ARGUMENT_CHARACTERS) or arguments_of(call, ARGUMENT_CHARACTERS)
        return format_html("{}: {}{}", session, plain(why_call(call)), subject)

    @admin.display(description="Age and deadline")
    def timing(self, call: Call) -> str:
        deadline = cells.moment(first_to_end(call).deadline) if call.deadline else ""
        lines = "{} old<br>{}<br><small>{}</small>"
        return format_html(lines, since(call.created_at), time_left(call), deadline)
