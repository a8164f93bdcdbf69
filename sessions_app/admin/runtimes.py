"""The lists of what Layover negotiates a protocol with: Copilot runtimes, watched servers and remote agents."""

from operator import methodcaller
from typing import Any

from django.contrib import admin
from django.db.models import F, Q
from django.db.models.functions import Now
from django.http import HttpRequest
from django.utils.html import format_html

from sdk_bridge import jsontext
from sdk_bridge.copilot.errors import PROTOCOL_REFUSED
from sdk_bridge.copilot.protocol import Protocol
from sdk_bridge.copilot.watch.errors import Trouble
from sdk_bridge.remote_protocols import PROTOCOLS
from sessions_app.models import Peer, Runtime, Session
from sessions_app.origins.watched import words as watching
from sessions_app.origins.watched.models import WatchedServer
from sessions_app.text.formatting import plain, since
from sessions_app.web.scope import scope_of

from . import cells, links, search
from .base import ConsoleAdmin, for_the_reader
from .listings import Listing, named

REFUSALS = [Trouble.TOKEN, Trouble.PROTOCOL]
IS_FOLLOWED = Q(server__heard_at__isnull=False, server__lease_until__gt=Now(), server__last_error_code="")
DID_NOT_START = Q(server=None, negotiated_protocol=None) & ~Q(refusal_code=PROTOCOL_REFUSED)
# Each row has one outcome, which is the one that its badge shows.
RUNTIME_OUTCOMES = {
    "negotiated": ("Negotiated", Q(server=None, refusal="") | IS_FOLLOWED),
    "refused": ("Refused", Q(refusal_code=PROTOCOL_REFUSED) | Q(server__last_error_code__in=REFUSALS)),
    "failed": ("Did not start", DID_NOT_START),
    "unreachable": ("Unreachable", Q(server__last_error_code__gt="") & ~Q(server__last_error_code__in=REFUSALS)),
    "silent": ("Not watched", Q(server__last_error_code="") & ~IS_FOLLOWED),
}
PEER_OUTCOMES = {
    "negotiated": ("Negotiated", Q(failing_since=None, refusal="", protocol__isnull=False)),
    "refused": ("Refused", Q(failing_since=None, refusal__gt="")),
    "unreachable": ("Unreachable", Q(failing_since__isnull=False)),
}


def _by_outcome(outcomes: dict[str, tuple[str, Q]]) -> Any:
    choices: Any = {value: (label, methodcaller("filter", query)) for value, (label, query) in outcomes.items()}
    return named("outcome", "outcome", choices)


class NegotiatedAdmin(ConsoleAdmin):
    """The base of the lists of runtimes and remote agents. A row's page shows the same columns as the list."""

    page_template = "facts.html"
    searched: tuple[str, ...]
    session_filter: str

    def search(self, request: HttpRequest, rows: Any, term: str) -> Any:
        return rows.filter(Q(*((f"{column}__icontains", term) for column in self.searched), _connector=Q.OR))

    def details(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        columns = self.columns(request)
        return {"facts": [(getattr(column, "short_description", column.__name__), column(row)) for column in columns]}

    @for_the_reader
    @admin.display(description="Sessions")
    def session_list(self, request: HttpRequest, row: Any) -> str:
        url = Listing(scope_of(request), Session, **{self.session_filter: row.pk}).url(request)
        return url and links.link_to(url, "Its sessions")

    def refused(self, row: Any, state: str = "refused") -> str:
        return format_html("{} {}", cells.badge(state), plain(row.refusal))


@admin.register(Runtime)
class RuntimeAdmin(NegotiatedAdmin):
    opened_by = ("view_runtime",)
    list_display = ["cli", "reported", "negotiated", "abilities", "where", "session_list"]
    list_filter = [_by_outcome(RUNTIME_OUTCOMES)]
    ordering = [F("server__name").asc(nulls_last=True), "-id"]
    searched = ("cli_version", "worker", "server__name", "server__address")
    search_help_text = "A CLI version, a worker's host, or a watched server."
    session_filter = "runtime"
    empty_text = "No worker has started a Copilot runtime, or watches a server. Each starts one for its first turn."

    def listed(self) -> Any:
        return Runtime.objects.select_related("server")

    def search(self, request: HttpRequest, rows: Any, term: str) -> Any:
        name = search.server_in(term)
        return rows.filter(server__name=name) if name else super().search(request, rows, term)

    @admin.display(description="CLI version")
    def cli(self, runtime: Runtime) -> str:
        return runtime.cli_version or "unknown"

    @admin.display(description="Reported protocol")
    def reported(self, runtime: Runtime) -> str:
        return "none" if runtime.reported_protocol is None else jsontext.dumps(runtime.reported_protocol)[:40]

    @admin.display(description="Negotiated protocol")
    def negotiated(self, runtime: Runtime) -> int | str:
        return runtime.negotiated_protocol or "none"

    @admin.display(description="What it can do")
    def abilities(self, runtime: Runtime) -> str:
        if hasattr(runtime, "server"):
            return self._of_server(runtime.server)
        if runtime.negotiated_protocol is None:
            return self.refused(runtime, "refused" if runtime.refusal_code == PROTOCOL_REFUSED else "failed")
        if Protocol(runtime.negotiated_protocol, runtime.cli_version).restores_calls:
            return "Restores a pending call on any worker."
        return "Cannot restore a pending call: once a session is unloaded, results follow as a message."

    @admin.display(description="Worker or server")
    def where(self, runtime: Runtime) -> str:
        if not hasattr(runtime, "server"):
            return format_html("{}<br><small>{}</small>", runtime.worker, cells.moment(runtime.started_at))
        server = runtime.server
        by = f", by {runtime.worker}" if server.is_followed else ""
        lines = "<b>{}</b> at {}<br><small>Last heard {}{}</small>"
        return format_html(lines, server.name, plain(server.address), cells.moment(server.heard_at), by)

    def _of_server(self, server: WatchedServer) -> str:
        if not server.is_followed:
            state = (
                "refused"
                if server.last_error_code in REFUSALS
                else "unreachable"
                if server.last_error_code
                else "silent"
            )
            return format_html("{} {}", cells.badge(state), watching.why_unheard(server))
        return format_html("{} {}", cells.badge("alive"), watching.abilities(server))


@admin.register(Peer)
class PeerAdmin(NegotiatedAdmin):
    opened_by = ("view_peer",)
    list_display = ["agent", "address", "negotiated", "abilities", "heard", "session_list"]
    list_filter = [_by_outcome(PEER_OUTCOMES)]
    ordering = ["name", "id"]
    searched = ("name", "url")
    search_help_text = "A name, or part of a URL."
    session_filter = "peer"
    empty_text = "No remote agent has been called. Give an agent a RemoteAgent among its tools."

    def agent(self, peer: Peer) -> str:
        return peer.name

    def address(self, peer: Peer) -> str:
        return peer.url

    @admin.display(description="Negotiated protocol")
    def negotiated(self, peer: Peer) -> str:
        return "none" if peer.protocol is None else PROTOCOLS[peer.protocol_name].version_name(peer.protocol)

    @admin.display(description="What it can do")
    def abilities(self, peer: Peer) -> str:
        if peer.failing_since:
            lasted = f"For {since(peer.failing_since)}, last at"
            lines = "{} {} {}: {}"
            return format_html(
                lines, cells.badge("unreachable"), lasted, cells.moment(peer.failed_at), plain(peer.failure)
            )
        if peer.refusal:
            return self.refused(peer)
        if peer.protocol is None:
            return "It has not taken a task yet."
        forwards = PROTOCOLS[peer.protocol_name].forwards_approvals(peer.protocol)
        asks = " Its approvals are decided here." if forwards else ""
        offers = f" It offers {plain(peer.capabilities)}." if peer.capabilities else ""
        return ("Calls back with its result." if peer.calls_back else "Is polled for its result.") + asks + offers

    @admin.display(description="Last answer")
    def heard(self, peer: Peer) -> str:
        return cells.moment(peer.heard_at if peer.protocol or peer.refusal else None)
