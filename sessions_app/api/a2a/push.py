"""The route under a callback URL on which an A2A callee pushes updates. The URL's token is the credential."""

from dataclasses import replace

from django.utils.crypto import constant_time_compare
from rest_framework.request import Request
from rest_framework.response import Response

from sdk_bridge.a2a import results, wire
from sdk_bridge.a2a.versions import TOKEN_HEADER
from sessions_app import engine
from sessions_app.api import bodies
from sessions_app.api.callback import CallbackView, Rejected, require_post, taken
from sessions_app.engine.calls.kind import Received
from sessions_app.features.remote.updates import take_update
from sessions_app.models import Call

EXPECTED = "Post a StreamResponse of A2A 1.0, or a task of 0.3, about the task that this call started."


class PushView(CallbackView):
    body_limit = bodies.MAX_PROMPT_BODY_BYTES

    def take(self, route: str, call: Call, request: Request, body: bytes) -> Response:
        require_post(request)
        received = Received(bodies.decode(request, body))
        value = bodies.parse(received.body)
        received = replace(received, dialect=wire.version_of_event(value).dialect)
        if not constant_time_compare(request.headers.get(TOKEN_HEADER, self.kwargs["token"]), self.kwargs["token"]):
            raise Rejected(f"{TOKEN_HEADER} is not the token that came with this URL.", received)
        try:
            update = results.update_of(value)
            status = update.progress.status if update.progress else "artifact"
            received = replace(received, status=status, ok=update.outcome.ok if update.outcome else None)
            return taken(verdict=take_update(call, received, update))
        except (wire.Malformed, engine.InvalidInput) as error:
            raise Rejected(str(error), received, hint=EXPECTED) from None
