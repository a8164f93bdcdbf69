"""The routes under a callback URL. Its token is the only credential."""

from typing import Any, TypeVar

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
from sessions_app.engine.callbacks import deliveries
from sessions_app.engine.callbacks.deliveries import Received, ReceivedResult
from sessions_app.engine.callbacks.progress import record_progress
from sessions_app.models import Call

from . import bodies
from .base import JSONView
from .webhooks import webhook_value

C = TypeVar("C", bound=Callback)


class NoSuchPath(bodies.BadBody):
    status_code = 404
    default_detail = "A callback URL has no such route."


class Rejected(bodies.BadBody):
    """With what is known of the request, for its record."""

    def __init__(self, reason: str, received: Received, *, hint: str = "") -> None:
        super().__init__(reason, hint=hint)
        self.received = received


class CallbackView(JSONView):
    body_limit = bodies.MAX_BODY_BYTES
    route = ""  # unless the URL pattern names it, it is what follows the token

    def post(self, request: Request, token: str) -> Response:
        token, _, rest = token.partition("/")
        if not (token or rest):
            return self.refusal(400, "", "Missing callback token.")
        if not (call := deliveries.call_for(token)):
            return self.refusal(404, "", "Session callback not pending.")
        body = b""
        try:
            body = bodies.read_body(request, self.body_limit)
            # Even a second event gets a 2xx: after any other answer, an eve callee reports a false failure.
            return Response({"ok": True, **self.take(self.route or rest.strip("/"), call, request, body)}, 202)
        except bodies.BadBody as error:
            received = error.received if isinstance(error, Rejected) else Received(_as_text(request, body))
            deliveries.reject(call, received, str(error.detail), error.hint)
            raise

    def take(self, route: str, call: Call, request: Request, body: bytes) -> dict[str, str]:
        try:
            return _take(route, call, request, body)
        except InvalidCallback as error:
            received = Received(_as_text(request, body), error.dialect, error.status)
            raise Rejected(str(error), received, hint=error.hint) from None

    def refusal(self, status: int, code: str, message: str) -> Response:
        """In the shape that eve's own route gives."""
        return Response({"ok": False, "error": message}, status)


def _take(route: str, call: Call, request: Request, body: bytes) -> dict[str, str]:
    match route.lower():
        case "":
            return {"verdict": _take_envelope(call, bodies.decode(request, body))}
        case "result" | "failure" as ending:
            return {"verdict": _take_plain(call, request, body, ok=ending == "result")}
        case "events":
            notice = _addressed_to(call, parse_notice(_json(bodies.decode(request, body), NO_PROGRESS)))
            record_progress(call, notice.status, notice.type, notice.data)
            return {}
    raise NoSuchPath(hint=f"In place of {'/' + route[:80]!r}, post to the URL itself, /result, /failure or /events.")


def _take_envelope(call: Call, text: str) -> str:
    """A result, or a request for approval."""
    event = _addressed_to(call, parse_callback(_json(text, NO_ENVELOPE)))
    if isinstance(event, Interaction):
        return deliveries.note(call, Received(text, event.dialect), event.changes)
    received = Received(text, event.dialect, ok=event.outcome.ok)
    return deliveries.deliver(call, ReceivedResult(received, event.outcome, event.suspect, event.session_id))


def _take_plain(call: Call, request: Request, body: bytes, *, ok: bool) -> str:
    """For a job that knows nothing of eve: the whole body is the output or, unless `ok`, the error."""
    if not call.behaviour.takes_plain_result:
        raise InvalidCallback("Only a deferred call takes a plain result.", "Post eve's envelope to the URL itself.")
    outcome = Outcome(ok, webhook_value(request, body))
    if ok and _is_envelope_of_no_success(outcome.output):
        raise InvalidCallback(
            "/result would take this envelope for a success.", "Post it to the URL itself, or to /events."
        )
    return deliveries.deliver(call, ReceivedResult(Received(_as_text(request, body), "plain", ok=ok), outcome))


def _json(text: str, expected: str) -> Any:
    try:
        return bodies.parse(text)
    except bodies.BadBody as error:
        error.hint = f"{error.hint} {expected}".strip()
        raise


def _is_envelope_of_no_success(value: Any) -> bool:
    event = within(value, "event")
    return bool(event) and {"callId", "subagentName"} <= value.keys() and event.get("kind") != "session.completed"


def _addressed_to(call: Call, event: C) -> C:
    if event.call_id.lower() != str(call.id):
        error = "Callback callId does not match the call that this token belongs to."
        raise InvalidCallback(error, "It has to be the call_id that came with this URL.", "", event.dialect)
    return event


def _as_text(request: Request, body: bytes) -> str:
    """For the record, even of a body that is refused."""
    try:
        return bodies.decode(request, body)
    except bodies.BadBody:
        return body.decode(errors="replace")
