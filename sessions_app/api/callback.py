"""The callback route. Its token is the only credential."""

from rest_framework.request import Request
from rest_framework.response import Response

from sdk_bridge.eve.callback import InvalidCallback, parse_callback
from sessions_app.engine import deliveries

from . import bodies
from .base import JSONView


class CallbackView(JSONView):
    def post(self, request: Request, token: str) -> Response:
        if not token:
            return self.refusal(400, "", "Missing callback token.")
        if not (call := deliveries.call_for(token)):
            return self.refusal(404, "", "Session callback not pending.")
        body = b""
        try:
            text = bodies.decode(request, body := bodies.read_body(request))
            end = parse_callback(bodies.parse(text))
            if end.call_id.lower() != str(call.id):
                raise InvalidCallback("Callback callId does not match the call that this token belongs to.")
        except bodies.BadBody as error:
            deliveries.reject(call, str(error.detail), body.decode(errors="replace"))
            raise
        except InvalidCallback as error:
            deliveries.reject(call, str(error), text, error.status)
            return self.refusal(400, "", str(error))
        # Even a second event gets a 2xx: after any other answer, an eve callee reports a false failure.
        return Response({"ok": True, "verdict": deliveries.deliver(call, end, text)}, 202)

    def refusal(self, status: int, code: str, message: str) -> Response:
        """In the shape that eve's own route gives."""
        return Response({"ok": False, "error": message}, status)
