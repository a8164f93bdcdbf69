from datetime import timedelta
from functools import partial
from importlib.resources import files
from typing import Any

from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.contrib.admin.options import get_content_type_for_model
from django.core.paginator import Paginator
from django.db import transaction
from django.db.models import Count, Exists, OuterRef, Prefetch, Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path
from django.utils import timezone

from sessions_app import registry
from sessions_app.formatting import plain
from sessions_app.models import Delegation, Peer, Session, Turn

from . import action_views, cells, search, values
from .admin_site import console_url
from .base import ConsoleAdmin
from .conversation import conversation, shown_events, version
from .forms import PromptForm

EVENTS_PER_PAGE = 100


class StateFilter(admin.SimpleListFilter):
    title, parameter_name = "a turn that is", "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [*Turn.State.choices, ("failed_lately", "Failed in the last 24 h"), ("due", "Waiting for a worker")]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        turns = Turn.objects.filter(session=OuterRef("pk"))
        match self.value():
            case "due":
                return queryset.ready()
            case "failed_lately":
                return queryset.filter(Exists(turns.filter(state="failed", ended_at__gt=timezone.now() - timedelta(1))))
        return queryset.filter(Exists(turns.filter(state=self.value()))) if self.value() in Turn.State else queryset


class AgentFilter(admin.SimpleListFilter):
    title = parameter_name = "agent"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return sorted({(agent.name, agent.name) for agent in registry.declared()})

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset.filter(agent=plain(self.value())) if self.value() else queryset


class OutageFilter(admin.SimpleListFilter):
    title, parameter_name = "the provider that it waits for", "provider"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        hosts = Session.objects.in_outage().values_list("outage_provider", flat=True).distinct()
        chosen = [plain(request.GET["provider"])] if "provider" in request.GET else []  # its outage may be over
        return sorted({(host, host) for host in [*hosts, *chosen]})

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset.in_outage().filter(outage_provider=plain(self.value())) if self.value() else queryset


class PeerFilter(admin.SimpleListFilter):
    title, parameter_name = "remote agent", "peer"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(str(key), name) for key, name in Peer.objects.order_by("name").values_list("pk", "name")]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if (key := self.value()) not in dict(self.lookup_choices):
            return queryset
        return queryset.filter(Exists(Delegation.objects.filter(peer=int(key), call__session=OuterRef("pk"))))


@admin.register(Session)
class SessionAdmin(ConsoleAdmin):
    list_display = ["session", "state", "prompt", "call_count", "protocol", "started"]
    list_filter = [StateFilter, AgentFilter, OutageFilter, PeerFilter]
    ordering = ["-created_at", "-id"]
    search_fields = ["agent__exact"]
    search_help_text = "The id of a session, turn, call, request or remote session, or an agent's name."
    session_field = "pk"
    bulk_actions = ("cancel",)
    page_template = "session.html"
    empty_text = "No session has been started. Start one here, with POST /api/v1/sessions, or with start_session()."

    def get_queryset(self, request: HttpRequest) -> QuerySet[Session]:
        later = Turn.objects.filter(session=OuterRef("session"), number__gt=OuterRef("number"))
        failed = Q(calls__terminal_event__ok=False) & ~Q(calls__terminal_event__source="cancel")
        latest = Turn.objects.filter(~Exists(later)).only("session", "number", "state", "prompt")
        latest = latest.annotate(call_count=Count("calls"), failed_count=Count("calls", filter=failed))
        return Session.objects.select_related("runtime").prefetch_related(Prefetch("turns", latest, "latest"))

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view
        # A transaction for each row. One for the request would hold several sessions' locks, in no order.
        act = transaction.non_atomic_requests(partial(action_views.act, self))
        return [
            path("act/<slug:name>/", view(act), name="sessions_app_act"),
            path("value/<slug:kind>/<slug:key>/", view(values.whole), name="sessions_app_value"),
            path("htmx.js", view(self.htmx, cacheable=True), name="sessions_app_htmx"),
            path("<uuid:id>/live/", view(self.live), name="sessions_app_live"),
            path("<uuid:id>/events/<int:number>/", view(self.events), name="sessions_app_events"),
            *super().get_urls(),
        ]

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        if self.has_view_permission(request) and len(found := search.sessions_for(request.GET.get("q", ""))) == 1:
            return redirect(console_url("sessions_app_session_change", *found))
        return super().changelist_view(request)

    def add_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return action_views.start(self, request)

    def details(self, request: HttpRequest, row: Session) -> dict[str, Any]:
        record = LogEntry.objects.filter(content_type=get_content_type_for_model(row), object_id=str(row.pk))
        return {
            **conversation(row, request.GET.get("page")),
            "record": record.select_related("user")[:20],
            "prompt_form": PromptForm(),
        }

    def live(self, request: HttpRequest, id: object) -> HttpResponse:
        session = self.row(request, str(id))
        if request.GET.get("version") == version(session):
            return HttpResponse(status=204)
        return self.page(request, "session_live.html", {"row": session, **self.details(request, session)})

    def events(self, request: HttpRequest, id: object, number: int) -> HttpResponse:
        session = self.row(request, str(id))
        if not (turn := session.turns.filter(number=number).first()):
            raise Http404
        page = Paginator(shown_events(session).filter(turn=turn), EVENTS_PER_PAGE).get_page(request.GET.get("page"))
        return self.page(request, "events.html", {"title": f"Events of turn {number}", "row": session, "page": page})

    def htmx(self, request: HttpRequest) -> HttpResponse:
        """From the django-htmx package, so that a host need not list one more app."""
        script = files("django_htmx").joinpath("static/django_htmx/htmx-2.min.js").read_bytes()
        return HttpResponse(script, "text/javascript", headers={"Cache-Control": "private, max-age=86400"})

    def session(self, session: Session) -> str:
        return str(session)

    def state(self, session: Any) -> str:
        return cells.badge(session.latest[0].state)

    @admin.display(description="Latest prompt")
    def prompt(self, session: Any) -> str:
        return cells.value(session.latest[0].prompt[:101], limit=100)

    @admin.display(description="Calls")
    def call_count(self, session: Any) -> str:
        turn = session.latest[0]
        return f"{turn.call_count} ({turn.failed_count} failed)" if turn.failed_count else str(turn.call_count)

    def protocol(self, session: Session) -> int | None:
        return session.protocol_version

    def started(self, session: Session) -> str:
        return cells.moment(session.created_at)
