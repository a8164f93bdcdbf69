"""The routes under a callback URL. Its token is the only credential."""

from typing import Any, TypeVar

from rest_framework.request import Request
from rest_framework.response import Response

from sdk_bridge.eve.callback import Callback, Interaction, InvalidCallback, parse_callback, parse_notice
from sdk_bridge.remote import Outcome
from sessions_app.engine.callbacks import deliveries
from sessions_app.engine.callbacks.deliveries import Received, ReceivedResult
from sessions_app.engine.callbacks.progress import record_progress
from sessions_app.models import Call

from . import bodies
from .base import JSONView

C = TypeVar("C", bound=Callback)


class UnderCallbackURL(JSONView):
    def post(self, request: Request, token: str) -> Response:
        if not token:
            return self.refusal(400, "", "Missing callback token.")
        if not (call := deliveries.call_for(token)):
            return self.refusal(404, "", "Session callback not pending.")
        body = b""
        try:
            text = bodies.decode(request, body := bodies.read_body(request))
            # Even a second event gets a 2xx: after any other answer, an eve callee reports a false failure.
            return Response({"ok": True, **self.take(call, bodies.parse(text), text)}, 202)
        except bodies.BadBody as error:
            deliveries.reject(call, Received(body.decode(errors="replace")), str(error.detail))
            raise
        except InvalidCallback as error:
            deliveries.reject(call, Received(text, error.dialect, error.status), str(error))
            return self.refusal(400, "", str(error))

    def take(self, call: Call, body: Any, text: str) -> dict[str, str]:
        raise NotImplementedError

    def refusal(self, status: int, code: str, message: str) -> Response:
        """In the shape that eve's own route gives."""
        return Response({"ok": False, "error": message}, status)


class CallbackView(UnderCallbackURL):
    """The URL itself: a result, or a request for approval."""

    def take(self, call: Call, body: Any, text: str) -> dict[str, str]:
        event = _addressed_to(call, parse_callback(body))
        received = Received(text, event.dialect)
        if isinstance(event, Interaction):
            return {"verdict": deliveries.note(call, received, event.changes)}
        result = ReceivedResult(received, event.outcome, event.suspect, event.session_id)
        return {"verdict": deliveries.deliver(call, result)}


class ProgressView(UnderCallbackURL):
    """Progress to show."""

    def take(self, call: Call, body: Any, text: str) -> dict[str, str]:
        notice = _addressed_to(call, parse_notice(body))
        record_progress(call, notice.status, notice.type, notice.data)
        return {}


class PlainView(UnderCallbackURL):
    """For a job that knows nothing of eve: the whole body is the output or, unless `ok`, the error."""

    ok = True

    def take(self, call: Call, body: Any, text: str) -> dict[str, str]:
        if not call.behaviour.takes_plain_result:
            raise InvalidCallback("Only a deferred call takes a plain result.")
        return {"verdict": deliveries.deliver(call, ReceivedResult(Received(text, "plain"), Outcome(self.ok, body)))}


def _addressed_to(call: Call, event: C) -> C:
    if event.call_id.lower() != str(call.id):
        raise InvalidCallback("Callback callId does not match the call that this token belongs to.", "", event.dialect)
    return event
