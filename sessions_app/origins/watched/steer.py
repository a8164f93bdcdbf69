"""Sending prompts, aborts, decisions and tool results to a watched session. Each is stored before it is sent."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace

from django.db.models.functions import Now

from sdk_bridge.copilot.errors import RpcError
from sdk_bridge.copilot.events import Decision, ToolRequest, ToolResult
from sdk_bridge.copilot.watch.controls import Controls
from sdk_bridge.copilot.watch.errors import NotLoaded
from sessions_app.agents import CopilotServer
from sessions_app.engine.calls.plan import plan_request
from sessions_app.engine.calls.results import fitted_results
from sessions_app.models import Call, Turn
from sessions_app.redaction import storable

from . import serving
from .models import WatchedCall, WatchedSession
from .presence import NOT_LOADED, fail_prompt
from .writer import SessionWriter

Sending = WatchedCall.Sending


class Steering:
    """Sends one session what operators and handlers have stored for it."""

    def __init__(
        self,
        declaration: CopilotServer,
        controls: Controls,
        remote_id: str,
        open_writer: Callable[[], AbstractContextManager[SessionWriter]],
    ) -> None:
        self._declaration, self._controls, self._remote_id = declaration, controls, remote_id
        self._open_writer = open_writer

    def act(self, writer: SessionWriter) -> None:
        """Send the next prompt, the turn's abort, or the answers to its calls.

        The session must be loaded and read to its end, and the writer's transaction must be over.
        """
        if not (turn := writer.turn):
            self._send_prompt(writer)
        elif abort := writer.watch.aborts.get(str(turn.id)):
            if not abort["is_sent"]:
                self._abort(turn)
        elif self._controls.can_answer:
            self._answer(list(writer.calls.unfinished().select_related("terminal_event", "turn__session")))

    def _send_prompt(self, seen: SessionWriter) -> None:
        """Send the next queued prompt, at most once, since the runtime cannot detect a repeat."""
        if not (queued := seen.next_prompt()) or queued.started_at:  # guard: a prompt is marked before it is sent
            return
        with self._open_writer() as writer:
            if not (turn := writer.next_prompt()):
                return
            Turn.objects.filter(pk=turn.pk).update(started_at=Now())
            writer.watch.sent_message_id = ""
        try:
            message_id = self._controls.send_prompt(self._remote_id, turn.prompt)
        except (NotLoaded, RpcError) as error:
            with self._open_writer() as writer:
                if writer.next_prompt() == turn:
                    fail_prompt(turn, NOT_LOADED if isinstance(error, NotLoaded) else str(error))
        else:
            WatchedSession.objects.filter(pk=seen.watch.pk).update(sent_message_id=message_id[:255])

    def _abort(self, turn: Turn) -> None:
        self._controls.abort(self._remote_id)
        with self._open_writer() as writer:
            writer.watch.aborts[str(turn.id)]["is_sent"] = True

    def _answer(self, calls: list[Call]) -> None:
        uses = [call for call in calls if not call.watched.is_served and not call.is_approval]
        ours = [call for call in uses if self._declaration.described_tool(call.name)]
        results = _results(calls)
        listed = self._controls.open_tool_requests(self._remote_id) if ours or results else []
        for call in ours:
            if request := _request_of(call, listed):
                self._serve(call, request)
        for call in results:
            if listed is None or any(request.id == call.request_id for request in listed):
                self._send(call, fitted_results([call])[0])
        for call in calls:
            if (decision := call.watched.decision) and call.is_open and call.watched.sending != Sending.LOST:
                self._send(call, Decision(decision["ok"], decision["output"] or ""))
        self._find_restored_permissions([use for use in uses if not use.watched.asked_at], calls)

    def _serve(self, call: Call, request: ToolRequest) -> None:
        self._controls.save(self._remote_id)
        request = replace(request, arguments=storable(request.arguments))
        plan = plan_request(request, self._declaration, call.turn.session, serving.uses_of(call))
        with self._open_writer() as writer:
            serving.serve(writer, call, plan)

    def _send(self, call: Call, answer: ToolResult | Decision) -> None:
        """Send the answer to a call, and mark it as lost if the runtime refuses the first try.

        If an earlier try may have got through, a refusal says nothing about whose answer the runtime took.
        """
        row, before = WatchedCall.objects.filter(pk=call.pk), call.watched.sending
        with self._open_writer():
            row.update(sending=Sending.SENT)
        try:
            is_taken = self._controls.answer(self._remote_id, call.request_id, answer)
        except NotLoaded:
            row.update(sending=before)
            raise
        if not is_taken and before != Sending.SENT:
            row.update(sending=Sending.LOST)

    def _find_restored_permissions(self, uses: list[Call], calls: list[Call]) -> None:
        known = {call.request_id for call in calls}
        for request in self._controls.open_permission_requests(self._remote_id) if uses else ():
            use = next((use for use in uses if use.tool_call_id == request.tool_call_id), None)
            if use and request.id not in known and serving.ended_requests(use, request.id).exists():
                with self._open_writer() as writer:
                    if writer.turn:
                        serving.ask_again(writer, use, replace(request, details=storable(request.details)))


def _results(calls: list[Call]) -> list[Call]:
    """Return the settled served calls that have a result for the model.

    An approval has one only if it was not given.
    """
    last = {call.request_id: call for call in calls if call.watched.is_served}
    return [call for call in last.values() if not call.is_open]


def _request_of(call: Call, listed: list[ToolRequest] | None) -> ToolRequest | None:
    """Return the server's open request for this call, if there is one.

    The server's list may be ahead of the events that have been read, so only a request that is known here counts.
    """
    if listed is None:
        return (
            ToolRequest(call.request_id, call.tool_call_id, call.name, call.arguments)
            if call.watched.asked_at
            else None
        )
    for request in (each for each in listed if each.tool_call_id == call.tool_call_id and each.name == call.name):
        if request.id == call.request_id or (
            not call.watched.asked_at and serving.ended_requests(call, request.id).exists()
        ):
            return request
    return None
