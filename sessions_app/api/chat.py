"""The route on which an AG-UI client runs an agent."""

from functools import partial

from ag_ui import core as ag
from django.http import HttpResponse, HttpResponseBase
from rest_framework.request import Request

from sessions_app import engine, registry
from sessions_app.engine.chat import take_run
from sessions_app.engine.stream.follower import Follower
from sessions_app.engine.stream.runs import Run
from sessions_app.engine.stream.telling import MIDWAY
from sessions_app.event_streams import HEADERS, encoded, place_for_stream

from . import bodies
from .chat_input import chat_request, run_input
from .user_view import UserView


class ChatView(UserView):
    needs = {}
    body_limit = bodies.MAX_PROMPT_BODY_BYTES

    def post(self, request: Request, name: str) -> HttpResponseBase:
        if not ((agent := registry.find(name)) and agent.serve_chat):
            raise engine.NotFound(f"No agent named {name[:80]!r} is served for chat.")
        given = run_input(self.json())
        metadata = partial(self.metadata_granted, name, agent.serve_owners or True)
        with place_for_stream(request._request, self.check_again) as respond:  # first, so that a 503 starts nothing
            if not (
                turns := take_run(agent, request.user, chat_request(given, agent), metadata, self.check_still_served)
            ):
                return _empty_run(given)
            run = Run(
                session_id=turns[0].session_id,
                channel=str(turns[0].session_id),
                turn_ids=tuple(turn.id for turn in turns),
                thread_id=given.thread_id,
                run_id=given.run_id,
                as_owner=True,
                is_chat=True,
                username=self.actor,
            )
            return respond(Follower(run, MIDWAY))  # whatever the client has, a snapshot replaces it


def _empty_run(given: ag.RunAgentInput) -> HttpResponse:
    """For a client that comes back to a thread which has not begun."""
    events: list[ag.BaseEvent] = [
        ag.RunStartedEvent(thread_id=given.thread_id, run_id=given.run_id, protocol_version=ag.PROTOCOL_VERSION),
        ag.MessagesSnapshotEvent(messages=[]),
        ag.RunFinishedEvent(thread_id=given.thread_id, run_id=given.run_id),
    ]
    return HttpResponse(encoded([(event, "") for event in events]), "text/event-stream", headers=HEADERS)
