"""The buttons for a row's actions."""

from typing import Any

from django.http import HttpRequest
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from .actions import ACTIONS

LINK = '<a id="{0}" class="lay-button" href="{1}">{2}…</a>'
# It posts the page's one `lay-act` form. With htmx, the page is updated where it is.
BUTTON = (
    '<button id="{0}" class="lay-button lay-primary" form="lay-act" formaction="{1}" hx-post="{1}"'
    ' hx-target="#lay-live" hx-select="#lay-live > *" hx-select-oob="#lay-messages:innerHTML">{2}</button>'
)


def buttons(request: HttpRequest, rows: Any, names: str, back: str) -> SafeString | str:
    """For a row, or a list of rows that are acted on together. Only those that apply, and that the user may use."""
    rows, found = rows if isinstance(rows, list) else [rows], []
    for action in (ACTIONS[name] for name in names.split()):
        if rows and action.is_open_to(request) and all(map(action.applies, rows)):
            key, url = f"{action.name}-{rows[0].pk}", action.url(rows, back)
            found.append(format_html(BUTTON if action.is_immediate else LINK, key, url, action.label))
    return format_html('<span class="lay-actions">{}</span>', format_html_join("", "{}", zip(found))) if found else ""
