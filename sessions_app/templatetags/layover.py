"""The console's template tags."""

from collections.abc import Iterable, Iterator
from typing import Any

from django import template
from django.conf import settings
from django.http import HttpRequest
from django.template import RequestContext

from sessions_app.admin import access, arguments, buttons, cells, diffs, links, overview, why
from sessions_app.admin.actions import ACTIONS
from sessions_app.admin.listings import Listing
from sessions_app.declarations import registry
from sessions_app.models import Delivery
from sessions_app.text import formatting
from sessions_app.web.scope import scope_of

register = template.Library()

TABS = ["Session", "Turn", "PendingCall", "Delivery", "RejectedEvent", "OutboundCallback", "Hook", "Runtime", "Peer"]

for tag in (cells.value, cells.answer):
    register.simple_tag(tag)
for function in (
    arguments.arguments_of,
    arguments.subject_of,
    cells.badge,
    cells.moment,
    diffs.diff_version,
    formatting.counted,
    formatting.plain,
    formatting.plain_path,
    formatting.since,
    formatting.tokens_and_cost,
    formatting.until,
    why.what_became_of_result,
    why.words_of,
    why.time_left,
    why.why_call,
    why.why_hook,
):
    register.filter(function.__name__, function)


register.simple_tag(registry.needs_runtime, name="starts_sessions")


@register.simple_tag(takes_context=True, name="overview")
def overview_for_reader(context: RequestContext) -> dict[str, Any]:
    return overview.overview(scope_of(context.request))


@register.filter
def shown_to(row: Any, request: HttpRequest) -> bool:
    return bool(row) and access.may_see(request, row)


@register.simple_tag(takes_context=True)
def url_of(context: RequestContext, target: Any) -> str:
    """Return the URL of a row or a `Listing`, or "" if the user may not open it."""
    return target.url(context.request) if isinstance(target, Listing) else links.page_url(context.request, target)


@register.simple_tag(takes_context=True)
def link(context: RequestContext, target: Any, text: str = "") -> str:
    return links.link_to(url_of(context, target), formatting.plain(text or str(target)))


@register.simple_tag(takes_context=True)
def in_session(context: RequestContext, row: Any) -> str:
    return links.in_session(context.request, row)


@register.simple_tag(takes_context=True)
def actions(context: RequestContext, rows: Any, names: str) -> str:
    """Render the buttons of these actions.

    They return to the context's `here`, which is the page that a fragment belongs to, or else to this page.
    """
    return buttons.buttons(context.request, rows, names, context.get("here") or context.request.get_full_path())


@register.simple_tag(takes_context=True)
def action_url(context: RequestContext, row: Any, name: str) -> str:
    return ACTIONS[name].url([row], context.request.path)


@register.simple_tag(takes_context=True)
def tabs(context: RequestContext) -> list[tuple[str, str, bool]]:
    """Return the name, the URL and whether it is current for each of the console's tabs.

    They replace the admin's sidebar, whose width the lists need.
    """
    app = next((app for app in context["available_apps"] if app["app_label"] == "sessions_app"), None)
    if not app:
        return []
    path = context.request.path
    models = sorted(app["models"], key=lambda model: TABS.index(model["object_name"]))
    lists = [(model["name"], model["admin_url"], path.startswith(model["admin_url"])) for model in models]
    return [("Overview", app["app_url"], path == app["app_url"]), *lists]


@register.filter
def with_progress_folded(deliveries: Iterable[Delivery]) -> list[tuple[Delivery, int]]:
    """Hide all but the last of the deliveries that were only noted. Pair each delivery with how many it hides."""
    noted = [each for each in deliveries if each.verdict == Delivery.Verdict.NOTED]
    folded = {each.pk for each in noted[:-1]}
    return [(each, len(folded) * (each in noted[-1:])) for each in deliveries if each.pk not in folded]


@register.filter
def web_links(data: Any) -> list[str]:
    """Return the first three http and https URLs in a notification. Any other scheme stays text."""
    return [text for text in _strings(data) if text.lower().startswith(("http://", "https://"))][:3]


def _strings(data: Any) -> Iterator[str]:
    if isinstance(data, str) and data.isprintable() and " " not in data:
        yield data
    for child in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        yield from _strings(child)


@register.simple_tag
def csrf_cookie_name() -> str:
    return str(settings.CSRF_COOKIE_NAME)
