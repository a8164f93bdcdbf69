from functools import partial
from uuid import UUID

from django.http import HttpResponse, HttpResponseBase
from rest_framework.request import Request

from sessions_app.engine.streams.client_state import END
from sessions_app.engine.streams.follower import Follower
from sessions_app.engine.streams.runs import Run
from sessions_app.models import Turn
from sessions_app.web.event_streams import place_for_stream

from .user_view import UserView


class StreamView(UserView):
    needs = {"GET": "view_session"}
    serves_owners = True
    http_method_names = ["get"]  # a HEAD would never end

    def get(self, request: Request, id: UUID) -> HttpResponseBase:
        turn, last_id = self.row(Turn, id), request.headers.get("Last-Event-ID", "")
        if last_id == END and turn.ended_at:
            return HttpResponse(status=204)  # which stops a browser from connecting again
        with place_for_stream(request._request, partial(self.check_again, turn)) as respond:
            return respond(Follower(Run.of_turn(turn, as_owner=self.as_owner), last_id))
