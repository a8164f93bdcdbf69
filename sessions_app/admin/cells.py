"""Small pieces of HTML, for list columns and templates. No value that they are given can inject markup."""

from datetime import datetime
from typing import Any

from django.utils import formats, timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString

from sessions_app.text.formatting import plain

from .admin_site import console_url
from .markdown import rendered

SHOWN_CHARACTERS = 2000
NO_LIMIT = 2**31
# The whole value takes the place of its start, and outlasts the page's updates unless its length changes.
OPENS_IN_PLACE = (
    '<div class="lay-cut">{start}<div id="whole-{kind}-{key}-{length}" hx-preserve><div class="lay-whole"></div>'
    '<a class="lay-more" href="{url}" hx-get="{url}" hx-target="previous .lay-whole">Show all {count} characters</a>'
    "</div></div>"
)


def value(content: Any, kind: str = "", key: object = "", limit: int = SHOWN_CHARACTERS) -> SafeString:
    """Render a value as a block of text or JSON. If it is cut, `kind` and `key` make the link to the whole value."""
    text = plain(content)
    if not isinstance(content, str) and 60 < len(text) <= limit and len(pretty := plain(content, 2)) <= 2 * limit:
        text, limit = pretty, 2 * limit
    style = "lay-text" if isinstance(content, str) and kind not in ("body", "tool-output") else "lay-json"
    block = format_html('<div class="{}" dir="auto">{}</div>', style, text[:limit] + "…" * (len(text) > limit))
    return cut(block, kind, key, len(text)) if len(text) > limit else block


def answer(content: Any, kind: str = "", key: object = "", limit: int = SHOWN_CHARACTERS) -> SafeString:
    """Render a model's text as Markdown, cut as `value` cuts it. Anything but text is left to `value`."""
    if not isinstance(content, str):
        return value(content, kind, key, limit)
    text = plain(content)
    block = format_html(
        '<div class="lay-markdown" dir="auto">{}</div>', rendered(text[:limit] + "…" * (len(text) > limit))
    )
    return cut(block, kind, key, len(text)) if len(text) > limit else block


def cut(start: SafeString, kind: str, key: object, length: int) -> SafeString:
    if not key:
        return start
    url = console_url("sessions_app_value", kind, key)
    return format_html(OPENS_IN_PLACE, start=start, kind=kind, key=key, url=url, length=length, count=f"{length:,}")


def badge(state: str) -> SafeString:
    return format_html('<span class="lay-badge" data-state="{0}">{0}</span>', state)


def moment(at: datetime | None) -> SafeString | str:
    """Render a time in Django's current time zone. The browser then converts it to the user's."""
    if not at:
        return "never"
    local = timezone.localtime(at)
    text = formats.date_format(local, "M j, H:i:s T" if local.year == timezone.localtime().year else "M j, Y, H:i:s T")
    return format_html('<time datetime="{}">{}</time>', at.isoformat(), text)
