from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.html import format_html

from sessions_app.models import Turn

from . import cells, links, search
from .actions import turns_to_act_on
from .base import ConsoleAdmin
from .listings import named, offer, one_of, within
from .session_filters import agents


@admin.register(Turn)
class TurnAdmin(ConsoleAdmin):
    """The list of turns, which the Overview's counts link to. Each row opens its session's page."""

    opened_by = ("view_session",)
    list_display = ["turn", "turn_state", "what", "created"]
    list_filter = [
        one_of("state", "state", Turn.State.choices),
        within("ended", "time of its end", "ended_at"),
        offer("agent", "agent", lambda rows, name: rows.filter(session__agent=name), agents),
        named("failure", "failure", {"open": ("Not followed up", lambda rows: rows.not_followed_up())}),
        offer("cause", "cause", lambda rows, code: rows.filter(error_code=code)),
    ]
    ordering = ["-created_at", "-id"]
    search_help_text = search.HELP
    row_actions = "retry-turn prompt-again"
    bulk_actions = "retry-turn cancel"
    empty_text = "No prompt has been sent. Each is a turn, and shows here."
    search = staticmethod(search.turns)

    def listed_for(self, request: HttpRequest) -> Any:
        return turns_to_act_on().defer("output", "output_schema")

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        return redirect(links.page_url(request, self.row(request, object_id)))

    def turn(self, turn: Turn) -> str:
        return f"{turn} of {turn.session}"

    @admin.display(description="State")
    def turn_state(self, turn: Turn) -> str:
        return cells.badge(turn.state)

    @admin.display(description="Prompt, and any error")
    def what(self, turn: Turn) -> str:
        error = cells.value(turn.error[:201], "body", limit=200) if turn.error else ""
        return format_html("{}{}", cells.value(turn.prompt[:101], limit=100), error)
