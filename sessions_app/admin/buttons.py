"""The buttons for a row's actions."""

from typing import Any

from django.http import HttpRequest
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from sessions_app.models import Call
from sessions_app.web.scope import scope_of

from .actions import ACTIONS, Action
from .arguments import is_cut
from .cells import SHOWN_CHARACTERS
from .deadlines import first_to_end

LINK = '<a id="{0}" class="lay-button" href="{1}">{2}…</a>'
# It posts the page's one `lay-act` form, which `live.js` sends without leaving the page.
BUTTON = '<button id="{0}" class="lay-button lay-primary" form="lay-act" formaction="{1}">{2}</button>'


def buttons(request: HttpRequest, rows: Any, names: str, back: str, limit: int = SHOWN_CHARACTERS) -> SafeString | str:
    """Render the actions that apply to a row, or to a list of rows together, and that the user may use.

    `limit` is how many characters of a call's arguments are shown beside the buttons.
    """
    rows, found = rows if isinstance(rows, list) else [rows], []
    for action in (ACTIONS[name] for name in names.split()):
        if not (rows and action.is_open_to(request)):
            continue
        if action.name == "extend" and rows[0].is_open and first_to_end(rows[0]) is not rows[0]:
            found.append(extend_above(request, rows[0], back))
        elif all(map(action.applies, rows)):
            found.append(_button(action, rows, back, limit))
    if not any(found):
        return ""
    return format_html('<span class="lay-actions">{}</span>', format_html_join("", "{}", zip(found)))


def extend_above(request: HttpRequest, call: Call, back: str) -> SafeString | str:
    """Render a link that extends the call above this one, if that call's deadline is the one that counts."""
    extend, first = ACTIONS["extend"], first_to_end(call)
    if first is call or not (extend.applies(first) and scope_of(request).has(first)):
        return ""
    label = "Extend remote call" if first.pk == call.parent_id else "Extend parent call"
    return format_html(LINK, f"extend-above-{call.pk}", extend.url([first], back), label)


def _button(action: Action, rows: list[Any], back: str, limit: int) -> SafeString:
    hides_some = action.needs_whole_arguments and any(is_cut(row, limit) for row in rows)
    html = BUTTON if action.is_immediate and not hides_some else LINK
    return format_html(html, f"{action.name}-{rows[0].pk}", action.url(rows, back), action.label)
