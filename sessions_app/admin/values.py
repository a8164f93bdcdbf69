"""Values that pages cut short, served whole as plain text."""

from operator import attrgetter
from typing import Any

from django.core.exceptions import ObjectDoesNotExist, PermissionDenied, ValidationError
from django.http import Http404, HttpRequest, HttpResponse

from sdk_bridge import jsontext
from sessions_app.models import Call, Delivery, Event, OutboundCallback, Turn

# Each with the lists that show it. Whoever may view sessions may view them all.
VALUES: dict[str, tuple[Any, str, tuple[str, ...]]] = {
    "prompt": (Turn, "prompt", ()),
    "output": (Turn, "output", ()),
    "event": (Event, "data", ()),
    "late": (Call, "late_result", ()),
    "arguments": (Call, "arguments", ("pendingcall",)),
    "result": (Call, "terminal_event.output", ("delivery",)),
    "body": (Delivery, "body", ("delivery", "rejectedevent")),
    "outcome": (OutboundCallback, "outcome", ("outboundcallback",)),
}


def whole(request: HttpRequest, kind: str, key: str) -> HttpResponse:
    if kind not in VALUES:
        raise Http404
    model, attribute, lists = VALUES[kind]
    if not any(request.user.has_perm(f"sessions_app.view_{name}") for name in ("session", *lists)):
        raise PermissionDenied
    try:
        text = jsontext.as_text(attrgetter(attribute)(model.objects.get(pk=key)))
    except (ObjectDoesNotExist, ValidationError, ValueError):
        raise Http404 from None
    return HttpResponse(text, "text/plain; charset=utf-8", headers={"X-Content-Type-Options": "nosniff"})
