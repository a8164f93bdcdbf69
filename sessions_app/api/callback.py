"""The routes under a callback URL. Its token is the only credential."""

from functools import cache, partial
from typing import Any, TypeVar

from django.http import HttpResponseBase
from rest_framework.request import Request
from rest_framework.response import Response

from sdk_bridge.eve.callback import (
    NO_ENVELOPE,
    NO_PROGRESS,
    Callback,
    Interaction,
    InvalidCallback,
    parse_callback,
    parse_notice,
)
from sdk_bridge.eve.facts import within
from sdk_bridge.remote import Outcome
from sessions_app.engine.callbacks import deliveries, webhooks
from sessions_app.engine.calls.kind import Received, ReceivedResult
from sessions_app.engine.calls.origin import kind_of
from sessions_app.engine.calls.progress import record_progress
from sessions_app.engine.errors import Conflict
from sessions_app.models import Call, Delivery
from sessions_app.redaction import redaction_scope

from . import bodies
from .base import JSONView
from .handshakes import handshake_in
from .webhooks import webhook_value

C = TypeVar("C", bound=Callback)
HANDSHAKE = "handshake"
NOT_UNDERSTOOD = "The tool's `is_result` failed on this body, so it ends nothing. It is listed under Rejected events."


class NoSuchPath(bodies.BadBody):
    status_code = 404
    default_detail = "A callback URL has no such route."


class WrongMethod(bodies.BadBody):
    status_code = 405


class TooManyHeld(bodies.BadBody):
    status_code = 503


class Rejected(bodies.BadBody):
    """A refusal that carries what is known of the request, to be stored in its delivery."""

    def __init__(self, reason: str, received: Received, *, hint: str = "") -> None:
        super().__init__(reason, hint=hint)
        self.received = received


class CallbackView(JSONView):
    body_limit = bodies.MAX_BODY_BYTES
    http_method_names = ["post"]
    route = ""  # if the URL pattern does not set it, the route is whatever follows the token

    @redaction_scope()
    def post(self, request: Request, token: str) -> HttpResponseBase:
        token, _, rest = token.partition("/")
        if not (token or rest):
            return self.refusal(400, "", "Missing callback token.")
        if not (call := deliveries.call_for(token)):
            return self.refusal(404, "", "Session callback not pending.")
        body = b""
        try:
            body = bodies.read_body(request, self.body_limit)
            return self.take((self.route or rest.strip("/")).lower(), call, request, body)
        except bodies.BadBody as error:
            received = error.received if isinstance(error, Rejected) else Received(_as_text(request, body))
            deliveries.reject(call, received, str(error.detail), error.hint)
            raise

    def http_method_not_allowed(self, request: Request, token: str) -> HttpResponseBase:  # type: ignore[override]
        """Handle any other method as a POST, since it may be a handshake. If not, its refusal is recorded too."""
        return self.post(request, token)

    def take(self, route: str, call: Call, request: Request, body: bytes) -> HttpResponseBase:
        try:
            return _take(route, call, request, body)
        except InvalidCallback as error:
            received = Received(_as_text(request, body), error.dialect, error.status)
            raise Rejected(str(error), received, hint=error.hint) from None
        except Conflict as error:
            raise TooManyHeld(str(error)) from None

    def refusal(self, status: int, code: str, message: str) -> Response:
        """Make an error response in the shape that eve's own route gives."""
        return Response({"ok": False, "error": message}, status)


def taken(**fields: str) -> Response:
    """Make the 202. Even a second event gets it: after any other answer, an eve callee reports a false failure."""
    return Response({"ok": True, **fields}, 202)


def require_post(request: Request) -> None:
    if request.method != "POST":
        raise WrongMethod(f'Method "{request.method}" not allowed.', hint="Use POST.")


def _take(route: str, call: Call, request: Request, body: bytes) -> HttpResponseBase:
    if route in ("result", "failure"):
        return _take_plain(call, request, body, ok=route == "result")
    require_post(request)
    match route:
        case "":
            return taken(verdict=_take_envelope(call, bodies.decode(request, body)))
        case "events":
            notice = _addressed_to(call, parse_notice(_json(bodies.decode(request, body), NO_PROGRESS)))
            record_progress(call, notice.status, notice.type, notice.data)
            return taken()
    raise NoSuchPath(hint=f"In place of {'/' + route[:80]!r}, post to the URL itself, /result, /failure or /events.")


def _take_envelope(call: Call, text: str) -> str:
    """Store an eve envelope, which holds a result or a request for approval, and return the verdict."""
    event = _addressed_to(call, parse_callback(_json(text, NO_ENVELOPE)))
    if isinstance(event, Interaction):
        return deliveries.note(call, Received(text, event.dialect), changes=event.changes)
    received = Received(text, event.dialect, ok=event.outcome.ok)
    return deliveries.deliver(call, ReceivedResult(received, event.outcome, event.suspect, event.session_id))


def _take_plain(call: Call, request: Request, body: bytes, *, ok: bool) -> HttpResponseBase:
    """Take a webhook that knows nothing of eve. Its whole body is the output or, unless `ok`, the error."""
    if not kind_of(call).runs_handler:
        raise InvalidCallback("Only a deferred call takes a plain result.", "Post eve's envelope to the URL itself.")
    text = _as_text(request, body) or request.META.get("QUERY_STRING", "")
    value = cache(partial(webhook_value, request, body))
    if handshake := handshake_in(request, value):
        deliveries.note(call, Received(text, webhooks.DIALECT, HANDSHAKE), reason=f"{handshake.name}.")
        return handshake.response()
    require_post(request)
    if _is_envelope_of_another_kind(value(), "session.completed" if ok else "session.failed"):
        route, ending = ("/result", "success") if ok else ("/failure", "failure")
        hint = "Post it to the URL itself, or to /events."
        raise InvalidCallback(f"{route} would take this envelope for a {ending}.", hint)
    result = ReceivedResult(Received(text, webhooks.DIALECT, ok=ok), Outcome(ok, value()))
    verdict = webhooks.deliver_if_result(call, result) if ok else deliveries.deliver(call, result)
    if verdict == Delivery.Verdict.REJECTED:
        return Response({"ok": False, "error": NOT_UNDERSTOOD}, 400)
    return taken(verdict=verdict)


def _json(text: str, expected: str) -> Any:
    try:
        return bodies.parse(text)
    except bodies.BadBody as error:
        error.hint = f"{error.hint} {expected}".strip()
        raise


def _is_envelope_of_another_kind(value: Any, kind: str) -> bool:
    event = within(value, "event")
    return bool(event) and {"callId", "subagentName"} <= value.keys() and event.get("kind") != kind


def _addressed_to(call: Call, event: C) -> C:
    if event.call_id.lower() != str(call.id):
        error = "Callback callId does not match the call that this token belongs to."
        raise InvalidCallback(error, "It has to be the call_id that came with this URL.", "", event.dialect)
    return event


def _as_text(request: Request, body: bytes) -> str:
    """Decode a body for its delivery's record, with replacement characters if it cannot be decoded."""
    try:
        return bodies.decode(request, body)
    except bodies.BadBody:
        return body.decode(errors="replace")
