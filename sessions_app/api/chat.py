"""The routes on which a chat's front end runs an agent: plain AG-UI, and CopilotKit's envelope around it."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from uuid import UUID

from ag_ui import core as ag
from django.http import HttpResponse, HttpResponseBase
from django.urls import reverse
from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request
from rest_framework.response import Response

from sessions_app import engine
from sessions_app.agents import Agent
from sessions_app.declarations import registry
from sessions_app.engine.streams.client_state import MIDWAY
from sessions_app.engine.streams.follower import Follower
from sessions_app.engine.streams.parts import Text, snapshot
from sessions_app.engine.streams.runs import Run
from sessions_app.features.chat.copilotkit import CopilotKitRun, Refusal, notice
from sessions_app.features.chat.runs import STORED_PROMPT, ChatRequest, overruled, session_of, take_run, turns_to_follow
from sessions_app.features.chat.suggesting import SuggestionRun
from sessions_app.models import Session, Turn
from sessions_app.web.event_streams import HEADERS, encoded, place_for_stream

from . import bodies, copilotkit_input
from .chat_input import chat_request, run_input, text_of
from .user_view import UserView

Respond = Callable[..., HttpResponseBase]

# CopilotKit looks for an agent named "default" unless it is told another name.
RUNTIME_INFO = {"version": "1", "mode": "sse", "agents": {"default": {"description": ""}}, "telemetryDisabled": True}
FIELD = re.compile(r"\Amessages\.\S+: ")  # where an error's cause is in the request, which tells a user nothing


class ChatView(UserView):
    needs = {}
    body_limit = bodies.MAX_PROMPT_BODY_BYTES

    def post(self, request: Request, name: str) -> HttpResponseBase:
        agent, given = _served(name), run_input(self.json())
        if copilotkit_input.asks_for_suggestions(given) or copilotkit_input.is_from_copilotkit(given):
            return self.run_for_copilotkit(agent, given)
        with place_for_stream(request._request, self.check_again) as respond:  # first, so that a 503 starts nothing
            return self._follow(respond, Run, given, self._take(agent, chat_request(given, agent)))

    def run_for_copilotkit(self, agent: Agent, given: ag.RunAgentInput) -> HttpResponseBase:
        """Take the run, or tell its user in the chat why not. CopilotKit's chat shows no HTTP error by itself."""
        if copilotkit_input.asks_for_suggestions(given):
            return self._suggest(agent, given)
        with place_for_stream(self.request._request, self.check_again) as respond:
            try:
                request = replace(chat_request(given, agent), redo=copilotkit_input.redo_in(given))
                turns = self._take(agent, request)
            except (engine.InvalidInput, engine.Conflict, PermissionDenied) as error:
                return self.show_thread(respond, agent, given, _refusal(given, FIELD.sub("", str(error))))
            late = overruled(agent, self.request.user, request)
            refusal = Refusal(late, (notice(given.run_id, late, refused=True),)) if late else None
            return self._follow(respond, _copilotkit_run(refusal), given, turns)

    def show_thread(
        self, respond: Respond, agent: Agent, given: ag.RunAgentInput, refusal: Refusal | None = None
    ) -> HttpResponseBase:
        """Give CopilotKit the thread and whatever is open in it, and take nothing from the run."""
        if not (turns := turns_to_follow(session_of(agent, self.request.user, given.thread_id))):
            return _empty_run(given, refusal)
        return self._follow(respond, _copilotkit_run(refusal), given, turns)

    def _take(self, agent: Agent, request: ChatRequest) -> list[Turn]:
        metadata = partial(self.metadata_granted, agent.name, agent.serve_owners or True)
        return take_run(agent, self.request.user, request, metadata, self.check_still_served)

    def _follow(
        self, respond: Respond, kind: Callable[..., Run], given: ag.RunAgentInput, turns: list[Turn]
    ) -> HttpResponseBase:
        if not turns:
            return _empty_run(given)
        run = kind(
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

    def _suggest(self, agent: Agent, given: ag.RunAgentInput) -> HttpResponseBase:
        """Stream suggestions for the user's next message.

        A thread that has not begun gets no suggestions, since no session could count their cost.
        """
        task, turn_id = copilotkit_input.suggestion_task(given), copilotkit_input.last_stored_turn(given)
        own = Session.objects.filter(agent=agent.name, owner=self.request.user.pk, parent=None)
        if not (session := turn_id and own.filter(turns=turn_id).first()):
            return _empty_run(given)
        self.check_still_served(session)
        with place_for_stream(self.request._request, self.check_again, spare=1) as respond:  # keep a slot for messages
            return respond(SuggestionRun(agent, session, task, thread_id=given.thread_id, run_id=given.run_id))


class CopilotKitView(ChatView):
    """A stand-in for CopilotKit's Node runtime, in its single-endpoint form."""

    def post(self, request: Request, name: str) -> HttpResponseBase:
        agent, envelope = _served(name), self.json()
        match copilotkit_input.method_of(envelope):
            case "info":
                return Response(RUNTIME_INFO)
            case "agent/stop":
                session = session_of(agent, request.user, copilotkit_input.thread_to_stop(envelope))
                return Response({"stopped": bool(session and engine.cancel(session, actor=self.actor))})
            case "agent/connect":
                with place_for_stream(request._request, self.check_again) as respond:
                    return self.show_thread(respond, agent, run_input(envelope.get("body")))
            case _:
                return self.run_for_copilotkit(agent, run_input(envelope.get("body")))


def _served(name: str) -> Agent:
    if not ((agent := registry.find(name)) and agent.serve_chat):
        raise engine.NotFound(f"No agent named {name[:80]!r} is served for chat.")
    return agent


def _copilotkit_run(refusal: Refusal | None = None) -> Callable[..., Run]:
    files_url = reverse("layover:attachment", args=[any_id := UUID(int=0)]).removesuffix(str(any_id))
    return partial(CopilotKitRun, files_url=files_url, refusal=refusal)


def _refusal(given: ag.RunAgentInput, reason: str) -> Refusal:
    """Make the chat messages that explain a refused run.

    The text of a new message stays in the chat, above the reason, so that its user need not type it again.
    """
    last = given.messages[-1] if given.messages else None
    is_new = isinstance(last, ag.UserMessage) and not STORED_PROMPT.fullmatch(last.id)
    unsent = [Text(last.id, "user", text)] if last and is_new and (text := text_of(last.content)) else []
    return Refusal(reason, (*unsent, notice(given.run_id, reason, refused=True)))


def _empty_run(given: ag.RunAgentInput, refusal: Refusal | None = None) -> HttpResponse:
    """Respond with a run that has no turn, for a thread that has not begun."""
    events: list[ag.BaseEvent] = [
        ag.RunStartedEvent(thread_id=given.thread_id, run_id=given.run_id, protocol_version=ag.PROTOCOL_VERSION),
        snapshot(refusal.parts if refusal else ()),
        refusal.ending if refusal else ag.RunFinishedEvent(thread_id=given.thread_id, run_id=given.run_id),
    ]
    return HttpResponse(encoded([(event, "") for event in events]), "text/event-stream", headers=HEADERS)
