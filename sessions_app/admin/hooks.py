from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from sessions_app.models import Hook
from sessions_app.text.formatting import plain

from . import links, search
from .base import ConsoleAdmin, for_the_reader
from .listings import named, offer
from .session_filters import agents
from .why import why_hook


@admin.register(Hook)
class HookAdmin(ConsoleAdmin):
    """The list of hooks that have yet to succeed. Each row opens its session's page."""

    opened_by = ("view_session",)
    list_display = ["hook", "session", "why", "created"]
    list_filter = [
        named("trouble", "trouble", {"failing": ("Keeps failing", lambda rows: rows.failing())}),
        offer("agent", "agent", lambda rows, name: rows.filter(session__agent=name), agents),
        offer("hook", "hook", lambda rows, name: rows.filter(name=name)),
        offer("cause", "cause", lambda rows, code: rows.filter(last_error_code=code)),
    ]
    ordering = ["created_at", "id"]
    search_help_text = f"{search.HELP} It finds the hooks of those sessions."
    row_actions = bulk_actions = "retry-hook skip-hook"
    empty_text = "No hook is owed. An agent's on_finished and on_waiting show here until they have succeeded."

    def listed(self) -> Any:
        return Hook.objects.select_related("turn__session").defer("arguments", "turn__prompt", "turn__output")

    def search(self, request: HttpRequest, rows: Any, term: str) -> Any:
        return search.sessions(request, rows, term, "session__")

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        return redirect(links.page_url(request, self.row(request, object_id).turn))

    def hook(self, hook: Hook) -> str:
        return str(hook)

    @for_the_reader
    def session(self, request: HttpRequest, hook: Hook) -> str:
        return links.in_session(request, hook.turn)

    def why(self, hook: Hook) -> str:
        return plain(why_hook(hook))
