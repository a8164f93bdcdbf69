from contextlib import suppress
from importlib.resources import files
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.db import transaction
from django.db.models import Count, Exists, OuterRef, Prefetch, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import URLPattern, path
from django.utils.html import format_html, format_html_join
from django.utils.text import Truncator
from django.views.decorators.http import require_GET

from sessions_app.engine.streams.client_state import MIDWAY
from sessions_app.engine.streams.follower import Follower
from sessions_app.engine.streams.runs import Run
from sessions_app.models import Call, EventBatch, Session, Turn
from sessions_app.origins.copilot.raw_events import events_after
from sessions_app.text.formatting import plain
from sessions_app.web.event_streams import TooManyStreams, place_for_stream
from sessions_app.web.locked_requests import form_retried_while_locked
from sessions_app.web.scope import forget_scope, scope_of

from . import action_views, cells, folder_views, links, search, values
from .admin_site import console_page
from .base import ConsoleAdmin, for_the_reader
from .conversation import conversation, version
from .forms import PromptForm
from .session_filters import FILTERS, MetadataFilter

EVENTS_PER_PAGE = 100
CHANGED_FILE = "<uuid:id>/files/<slug:file_id>/"


@admin.register(Session)
class SessionAdmin(ConsoleAdmin):
    opened_by = ("view_session",)
    list_display = ["session", "state", "prompt", "call_count", "protocol", "started"]
    list_filter = FILTERS
    ordering = ["-created_at", "-id"]
    search_help_text = search.HELP
    bulk_actions = "try-now cancel"
    page_template = "session.html"
    empty_text = "No session has been started. Start one here, with POST /api/v1/sessions, or with start_session()."
    search = staticmethod(search.sessions)

    def listed_for(self, request: HttpRequest) -> QuerySet[Session]:
        """Select sessions, and prefetch the turns that a row may mention: open, last, or failed with no follow-up."""
        later = Turn.objects.filter(session=OuterRef("session"), number__gt=OuterRef("number"))
        failed = Q(calls__terminal_event__ok=False) & ~Q(calls__terminal_event__source="cancel")
        turns = Turn.objects.open() | Turn.objects.filter(~Exists(later)) | Turn.objects.not_followed_up()
        turns = turns.only("session", "number", "state", "prompt", "ended_at").order_by("number")
        turns = turns.annotate(call_count=Count("calls"), failed_count=Count("calls", filter=failed))
        return Session.objects.select_related("runtime").prefetch_related(Prefetch("turns", turns, "shown_turns"))

    def takes(self, parameter: str) -> bool:
        return super().takes(parameter) or MetadataFilter.takes(parameter)

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> Any:
        return search.SessionList

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view
        # A transaction for each row. One for the request would hold several sessions' locks, in no order.
        act = transaction.non_atomic_requests(action_views.act)  # guard: an action leaves the request's transaction
        return [
            path("add/", view(action_views.start), name="sessions_app_session_add"),
            path("act/<slug:name>/", view(form_retried_while_locked(act)), name="sessions_app_act"),
            path("value/<slug:kind>/<slug:key>/", view(values.whole), name="sessions_app_value"),
            path("attachment/<uuid:id>/", view(values.attachment), name="sessions_app_attachment"),
            path("htmx.js", view(self.htmx, cacheable=True), name="sessions_app_htmx"),
            path("<uuid:id>/live/", view(self.live), name="sessions_app_live"),
            path("<uuid:id>/stream/<int:number>/", view(require_GET(self.stream)), name="sessions_app_stream"),
            path("<uuid:id>/events/<int:number>/", view(self.events), name="sessions_app_events"),
            path("<uuid:id>/files/", view(folder_views.files), name="sessions_app_files"),
            path(CHANGED_FILE, view(folder_views.file), name="sessions_app_file"),
            path(f"{CHANGED_FILE}content/", view(folder_views.content), name="sessions_app_file_content"),
            path(f"{CHANGED_FILE}diff/", view(folder_views.diff), name="sessions_app_file_diff"),
            *super().get_urls(),
        ]

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        """Show the list, or redirect to a session, a turn or a call if the search is for an id in just one session."""
        term = plain(request.GET.get("q", "")).strip()
        if (
            term
            and request.method == "GET"
            and not ("HX-Request" in request.headers or "_popup" in request.GET)
            and self.has_view_permission(request)
        ):
            found = search.named_by(request, term)
            if len(ids := found.session_ids) == 1:
                named = Call.objects.filter(pk__in=found.calls).last() or Turn.objects.filter(pk__in=found.turns).last()
                return redirect(links.page_url(request, named or Session(pk=ids.pop())))
        return super().changelist_view(request)

    def details(self, request: HttpRequest, row: Session) -> dict[str, Any]:
        return {**conversation(scope_of(request), row, request.GET), "prompt_form": PromptForm()}

    def live(self, request: HttpRequest, id: object) -> HttpResponse:
        session = self.row(request, id)
        if request.GET.get("version") == version(session):
            return HttpResponse(status=204)
        return console_page(request, "session_live.html", {"row": session, **self.details(request, session)})

    def stream(self, request: HttpRequest, id: object, number: int) -> Any:
        """Stream the text that the model is writing.

        The page works without it, so it leaves one stream slot free for other requests.
        """
        turn = get_object_or_404(self.row(request, id).turns, number=number)

        def authorize() -> None:
            forget_scope(request)
            if not (self.admin_site.has_permission(request) and self.row(request, id)):
                raise PermissionDenied

        with suppress(TooManyStreams), place_for_stream(request, authorize, spare=1) as respond:
            return respond(Follower(Run.of_turn(turn), MIDWAY))
        return HttpResponse(status=204)  # a browser then does not try again

    def events(self, request: HttpRequest, id: object, number: int) -> HttpResponse:
        session = self.row(request, id)
        turn = get_object_or_404(session.turns, number=number)
        page = Paginator(
            events_after(EventBatch.objects.filter(session=session, turn=turn), 0), EVENTS_PER_PAGE
        ).get_page(request.GET.get("page"))
        context = {"title": f"Events of turn {number}", "opts": self.opts, "row": session, "page": page}
        return console_page(request, "events.html", context)

    def htmx(self, request: HttpRequest) -> HttpResponse:
        """Serve htmx from the django-htmx package, so that a host project need not list one more app."""
        script = files("django_htmx").joinpath("static/django_htmx/htmx-2.min.js").read_bytes()
        return HttpResponse(script, "text/javascript", headers={"Cache-Control": "private, max-age=86400"})

    def session(self, session: Session) -> str:
        if session.parent_id:
            return format_html("{}<br><small>a child of {}</small>", session, str(session.parent_id)[:8])
        if not session.remote_id:
            return str(session)
        return format_html("{}<br><small>{}</small>", session, Truncator(plain(session.remote_id)).chars(40))

    @for_the_reader
    def state(self, request: HttpRequest, session: Any) -> str:
        current = _current_turn(session)
        failed = [turn for turn in session.shown_turns if turn.state == Turn.State.FAILED and turn != current]
        notes = ((links.link_to(links.page_url(request, turn), f"{turn} failed"),) for turn in failed[-3:])
        return format_html("{}{}", cells.badge(current.state), format_html_join("", "<br><small>{}</small>", notes))

    def prompt(self, session: Any) -> str:
        return cells.value(_current_turn(session).prompt[:101], limit=100)

    @admin.display(description="Calls")
    def call_count(self, session: Any) -> str:
        turn = _current_turn(session)
        return f"{turn.call_count} ({turn.failed_count} failed)" if turn.failed_count else str(turn.call_count)

    def protocol(self, session: Session) -> int | None:
        return session.protocol_version

    def started(self, session: Session) -> str:
        return cells.moment(session.created_at)


def _current_turn(session: Any) -> Any:
    return next((turn for turn in session.shown_turns if not turn.ended_at), session.shown_turns[-1])
