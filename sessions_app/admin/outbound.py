import re
from datetime import timedelta
from typing import Any

from django.contrib import admin
from django.db.models import Count, OuterRef, Q, Subquery
from django.http import HttpRequest
from django.utils import timezone

from sessions_app.models import OutboundAttempt, OutboundCallback
from sessions_app.text.formatting import plain

from . import access, cells, links, search
from .base import ConsoleAdmin, for_the_reader
from .listings import named, one_of

State = OutboundCallback.State
FAILING_AFTER_TRIES = 3
TRIES_SHOWN = 200


def _failing(rows: Any) -> Any:
    lately = Q(state__in=[State.REFUSED, State.GIVEN_UP], give_up_at__gt=timezone.now() - timedelta(days=1))
    return rows.filter(Q(state=State.SENDING, attempts__gte=FAILING_AFTER_TRIES) | lately)


@admin.register(OutboundCallback)
class OutboundCallbackAdmin(ConsoleAdmin):
    """The list of callbacks to remote callers. It shows a caller's host and never the URL, which holds its token."""

    opened_by = ("view_outboundcallback",)
    list_display = ["created", "status", "session", "caller", "all_attempts", "last_answer"]
    list_filter = [
        one_of("state__exact", "state", State.choices),
        named("trouble", "trouble", {"failing": ("Failing, or failed lately", _failing)}),
    ]
    ordering = ["-created_at", "-pk"]
    search_help_text = "Any id, the caller's host, or the caller's name for the agent."
    row_actions = bulk_actions = "resend"
    page_template = "outbound.html"
    empty_text = "No remote agent has delegated to this site. Declare an agent with serve_remote=True."

    def listed(self) -> Any:
        return OutboundCallback.objects.select_related("turn__session").defer("outcome", "turn__prompt", "turn__output")

    def listed_for(self, request: HttpRequest) -> Any:
        """Annotate each callback with its last answer and its total number of attempts.

        The row's own count of attempts starts afresh when it is sent again.
        """
        tries = OutboundAttempt.objects.filter(callback=OuterRef("pk"))
        count = tries.order_by().values("callback").annotate(count=Count("pk")).values("count")
        latest = tries.order_by("-id").values("answer")[:1]
        return self.listed().annotate(answer=Subquery(latest), try_count=Subquery(count))

    def search(self, request: HttpRequest, rows: Any, term: str) -> Any:
        if turns := (found := search.named_by(request, term)).turns:
            return rows.filter(pk__in=turns)
        if found.session_ids or access.has(request, "view_session"):
            return search.sessions(request, rows, term, "turn__session__")
        at_host = Q(url__iregex=rf"^https?://{re.escape(term)}(:\d+)?/") if re.fullmatch(r"[\w.:-]+", term) else Q()
        return rows.filter(Q(subagent_name__iexact=term) | at_host)

    def details(self, request: HttpRequest, row: OutboundCallback) -> dict[str, Any]:
        return {"tries": row.tries.order_by("-id")[:TRIES_SHOWN], "try_count": row.tries.count()}

    def status(self, callback: OutboundCallback) -> str:
        return cells.badge(callback.status)

    @for_the_reader
    def session(self, request: HttpRequest, callback: OutboundCallback) -> str:
        return links.in_session(request, callback.turn)

    def caller(self, callback: OutboundCallback) -> str:
        return plain(callback.host)

    @admin.display(description="Attempts")
    def all_attempts(self, callback: Any) -> int:
        return callback.try_count or 0

    def last_answer(self, callback: Any) -> str | None:
        return callback.answer and plain(callback.answer)[:200]
