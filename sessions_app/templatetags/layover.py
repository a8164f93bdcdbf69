"""The console's template tags."""

from collections.abc import Iterator
from typing import Any

from django import template
from django.template import RequestContext

from sessions_app import formatting
from sessions_app.admin import buttons, cells, overview, why
from sessions_app.admin.actions import ACTIONS

register = template.Library()

TABS = ["Session", "PendingCall", "Delivery", "RejectedEvent", "OutboundCallback", "Runtime", "Peer"]

register.simple_tag(cells.value, name="value")
register.simple_tag(overview.overview, name="overview")
for function in (
    cells.badge,
    cells.moment,
    formatting.plain,
    cells.session_link,
    formatting.since,
    formatting.until,
    why.why_call,
):
    register.filter(function.__name__, function)


@register.simple_tag(takes_context=True)
def actions(context: RequestContext, row: Any, names: str) -> str:
    """On a live page, `here` is the page that its fragments belong to."""
    request, here = context.request, context.get("here")
    return buttons.buttons(request, row, names, here or request.get_full_path(), live=bool(here))


@register.simple_tag(takes_context=True)
def action_url(context: RequestContext, row: Any, name: str) -> str:
    return ACTIONS[name].url([row.pk], context.request.path)


@register.simple_tag(takes_context=True)
def tabs(context: RequestContext) -> list[tuple[str, str, bool]]:
    """In place of the admin's sidebar, whose width the lists need."""
    app = next((app for app in context["available_apps"] if app["app_label"] == "sessions_app"), None)
    if not app:
        return []
    path = context.request.path
    models = sorted(app["models"], key=lambda model: TABS.index(model["object_name"]))
    lists = [(model["name"], model["admin_url"], path.startswith(model["admin_url"])) for model in models]
    return [("Overview", app["app_url"], path == app["app_url"]), *lists]


@register.filter
def web_links(data: Any) -> list[str]:
    """The http and https addresses in a notification. Any other scheme stays text."""
    return [text for text in _strings(data) if text.lower().startswith(("http://", "https://"))][:3]


def _strings(data: Any) -> Iterator[str]:
    if isinstance(data, str) and data.isprintable() and " " not in data:
        yield data
    for child in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        yield from _strings(child)
