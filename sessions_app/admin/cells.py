"""Small pieces of HTML, for list columns and templates. Everything that they are given stays text."""

from datetime import datetime
from typing import Any

from django.utils import formats, timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString

from sessions_app.formatting import plain
from sessions_app.models import Session

from .admin_site import console_url

SHOWN_CHARACTERS = 2000


def value(content: Any, kind: str = "", key: object = "", limit: int = SHOWN_CHARACTERS) -> SafeString:
    """A block of text or JSON. If it is cut, `kind` and `key` lead to the whole."""
    text = plain(content)
    if not isinstance(content, str) and 60 < len(text) <= limit and len(pretty := plain(content, 2)) <= 2 * limit:
        text, limit = pretty, 2 * limit
    style = "lay-text" if isinstance(content, str) and kind != "body" else "lay-json"
    block = format_html('<div class="{}" dir="auto">{}</div>', style, text[:limit] + "…" * (len(text) > limit))
    if len(text) <= limit or not key:
        return block
    url = console_url("sessions_app_value", kind, key)
    return block + format_html('<a class="lay-whole" href="{}">Show all {} characters</a>', url, f"{len(text):,}")


def badge(state: str) -> SafeString:
    return format_html('<span class="lay-badge" data-state="{0}">{0}</span>', state)


def moment(at: datetime | None) -> SafeString | str:
    """In Django's current zone, until the browser puts it in the user's."""
    if not at:
        return "never"
    return format_html(
        '<time datetime="{}">{}</time>', at.isoformat(), formats.date_format(timezone.localtime(at), "M j, H:i:s T")
    )


def session_link(session: Session, call_id: object = "") -> SafeString:
    url = console_url("sessions_app_session_change", session.pk)
    return format_html('<a href="{}{}">{}</a>', url, f"#call-{call_id}" if call_id else "", session)
