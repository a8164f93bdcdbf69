"""The one route for keyed events."""

from rest_framework import exceptions
from rest_framework.request import Request
from rest_framework.response import Response

from sessions_app import engine
from sessions_app.engine.callbacks import inbox
from sessions_app.engine.calls.kind import Received

from . import bodies, inputs
from .base import sentences, validated
from .user_view import UserView


class KeyedEventsView(UserView):
    needs = {"POST": "deliver_event"}
    is_site_wide = True  # any session may wait for a key

    def post(self, request: Request) -> Response:
        """Deliver a keyed event. A refused request from a sender with the permission is recorded as a delivery too."""
        text = ""
        try:
            text = bodies.read_text(request)
            self.refuse_query()
            fields = validated(inputs.NewEvent(data=bodies.parse(text.strip() or "{}", unique_keys=True)))
            return Response({"ok": True, "verdict": engine.deliver(**fields, actor=self.actor)}, 202)
        except exceptions.APIException as error:
            inbox.reject(Received(text, inbox.DIALECT), " ".join(sentences(error.detail)), self.hint_for(error))
            raise
        except engine.LayoverError as error:
            inbox.reject(Received(text, inbox.DIALECT), str(error))
            raise
