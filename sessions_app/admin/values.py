"""Views for what a page has no room for: attachments, and uncut values as an htmx fragment or as plain text."""

from typing import Any
from uuid import UUID

from django.core.exceptions import ObjectDoesNotExist, PermissionDenied, ValidationError
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.html import format_html

from sdk_bridge import jsontext
from sessions_app.models import (
    Call,
    Delivery,
    Entry,
    EventBatch,
    OutboundCallback,
    StoredAttachment,
    TerminalEvent,
    Turn,
)
from sessions_app.origins.copilot.raw_events import events_of
from sessions_app.web.downloads import download
from sessions_app.web.scope import scope_of

from . import access, cells
from .arguments import arguments_of

# For each kind of value: its model, the column to look its key up in, and a dotted path to the value in the row.
VALUES: dict[str, tuple[Any, str, str]] = {
    "prompt": (Turn, "pk", "prompt"),
    "output": (Turn, "pk", "output"),
    "error": (Turn, "pk", "error"),
    "event": (EventBatch, "pk", "data"),
    "remark": (Entry, "pk", "data.text"),
    "text": (Entry, "pk", "data.text"),
    "tool-output": (Entry, "pk", "data.output"),
    "arguments": (Call, "pk", "arguments"),
    "result": (TerminalEvent, "call", "output"),
    "late": (Call, "pk", "kept_result"),
    "body": (Delivery, "pk", "body"),
    "outcome": (OutboundCallback, "pk", "outcome"),
}
MARKDOWN = {"output", "remark"}
FORMATTED_CHARACTERS = 200_000  # a longer answer is shown as it was written
IN_PAGE = '<div id="lay-whole-{}-{}" tabindex="-1">{}</div><button type="button" class="lay-less">Show less</button>'


def whole(request: HttpRequest, kind: str, key: str) -> HttpResponse:
    if kind not in VALUES:
        raise Http404
    model, column, attribute = VALUES[kind]
    if not access.has(request, *(["view_session"] if kind == "late" else access.SHOWN_BY[model])):
        raise PermissionDenied
    try:
        row = scope_of(request).narrow(model.objects.all()).get(**{column: key.partition("_")[0]})
    except (ObjectDoesNotExist, ValidationError, ValueError):
        raise Http404 from None
    if not access.may_see(request, row):
        raise PermissionDenied
    if kind == "event":  # its key is its batch's id, and then its own
        row = next((event for event in events_of(row) if str(event.id) == key.partition("_")[2]), None)
    content = _content(row, attribute)
    if "HX-Request" in request.headers:
        return HttpResponse(format_html(IN_PAGE, kind, key, _in_page(kind, row, content)))
    headers = {"X-Content-Type-Options": "nosniff"}
    return HttpResponse(jsontext.as_text(content), "text/plain; charset=utf-8", headers=headers)


def attachment(request: HttpRequest, id: UUID) -> HttpResponse:
    if not access.has(request, *access.SHOWN_BY[StoredAttachment]):
        raise PermissionDenied
    return download(get_object_or_404(scope_of(request).narrow(StoredAttachment.objects.all()), pk=id))


def _content(row: Any, path: str) -> Any:
    attribute, *keys = path.split(".")
    if not row:
        raise Http404
    content = getattr(row, attribute)
    for key in keys:
        if not (isinstance(content, dict) and key in content):
            raise Http404
        content = content[key]
    return content


def _in_page(kind: str, row: Any, content: Any) -> str:
    if kind == "arguments":
        return arguments_of(row, limit=cells.NO_LIMIT)
    if kind in MARKDOWN and len(jsontext.as_text(content)) <= FORMATTED_CHARACTERS:
        return cells.answer(content, limit=cells.NO_LIMIT)
    return cells.value(content, kind, limit=cells.NO_LIMIT)
