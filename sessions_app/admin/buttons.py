"""The buttons for a row's actions."""

from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from .actions import ACTIONS


def buttons(request: HttpRequest, row: Any, names: str, back: str, *, live: bool = False) -> SafeString | str:
    """Only those that apply and that the user may use. They post the page's one `lay-act` form.

    On a `live` page, htmx posts it, and the page is not reloaded.
    """
    found = []
    for action in (ACTIONS[name] for name in names.split()):
        if action.is_open_to(request) and action.applies(row):
            url, key = action.url([row.pk], back), f"{action.name}-{row.pk}"
            if action.is_immediate:
                swap = format_html(LIVE, url) if live else ""
                found.append(format_html(BUTTON, key, url, swap, action.label))
            else:
                found.append(format_html('<a id="{}" class="lay-button" href="{}">{}…</a>', key, url, action.label))
    return format_html('<span class="lay-actions">{}</span>', format_html_join("", "{}", zip(found))) if found else ""


def with_buttons(request: HttpRequest, columns: Any, names: str) -> list[Any]:
    """A list's columns, and one more if the user may do anything."""
    column: Callable[[Any], str] = admin.display(description="Actions")(
        lambda row: buttons(request, row, names, request.get_full_path())
    )
    return [*columns, *([column] if any(ACTIONS[name].is_open_to(request) for name in names.split()) else [])]


BUTTON = '<button id="{}" class="lay-button lay-primary" form="lay-act" formaction="{}"{}>{}</button>'
LIVE = (
    ' hx-post="{}" hx-include="#lay-act" hx-target="#lay-live" hx-select="#lay-live" hx-select-oob="#lay-messages"'
    ' hx-swap="outerHTML" hx-sync="#lay-live:replace"'
)
