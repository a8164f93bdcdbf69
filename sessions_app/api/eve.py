"""The routes through which an eve caller, or another Layover, delegates to an agent here."""

from typing import Any
from uuid import UUID

from django.http import HttpResponse
from rest_framework.request import Request
from rest_framework.response import Response

from sdk_bridge import jsontext
from sdk_bridge.eve import requests, stream
from sdk_bridge.remote import CallerMessage, RemoteMismatch
from sessions_app import engine
from sessions_app.features.remote import callee, outbox, reports
from sessions_app.models import Caller, Turn

from .callee_view import CalleeView, served_agent


class EveView(CalleeView):
    def caller(self, name: str, session_id: str) -> Caller:
        callers = Caller.objects.filter(identity=str(self.request.user.pk), session__agent=served_agent(name).name)
        try:
            return callers.get(pk=UUID(session_id), protocol_name=requests.NAME)
        except (Caller.DoesNotExist, ValueError):
            raise engine.NotFound("This caller has no such session.") from None

    def message(self, body: Any) -> CallerMessage:
        try:
            return requests.parse_message(body, outbox.address_policy())
        except requests.InvalidRequest as error:
            raise engine.InvalidInput(str(error)) from None

    def refusal(self, status: int, code: str, message: str) -> Response:
        return super().refusal(status, "session_not_active" if code == "conflict" else code, message)


def receipt(session_id: object, delivery_id: object, **more: object) -> Response:
    body = {"ok": True, "sessionId": str(session_id), "deliveryId": str(delivery_id), "status": "accepted", **more}
    return Response(body, 202, headers={"x-eve-session-id": str(session_id)})


class CreateView(EveView):
    def post(self, request: Request, name: str) -> Response:
        agent, body = served_agent(name), self.json()
        try:
            terms = requests.parse_terms(body)
        except RemoteMismatch as mismatch:
            response = self.refusal(409, requests.MISMATCH_CODE, str(mismatch))
            response.data["protocolVersion"] = requests.MAX_PROTOCOL
            return response
        turn = callee.accept(agent, str(request.user.pk), self.actor, terms, self.message(body))
        return receipt(turn.session_id, turn.id, protocolVersion=terms.version)


class FollowUpView(EveView):
    def post(self, request: Request, name: str, id: str) -> Response:
        turn = callee.follow_up(self.caller(name, id), self.message(self.json()))
        return receipt(turn.session_id, turn.id)


class CancelView(EveView):
    def post(self, request: Request, name: str, id: str) -> Response:
        caller = self.caller(name, id)
        try:
            turn_id = requests.parse_cancel(self.json())
        except requests.InvalidRequest as error:
            raise engine.InvalidInput(str(error)) from None
        callee.cancel_turns(caller, turn_id, actor=self.actor)
        return receipt(caller.session_id, "cancel")


class EndView(EveView):
    def post(self, request: Request, name: str, id: str) -> Response:
        caller = self.caller(name, id)
        callee.end(caller)
        return receipt(caller.session_id, "end")


class StreamView(EveView):
    def get(self, request: Request, name: str, id: str) -> HttpResponse:
        """Return the session's events so far.

        The response does not stay open for more, since that would hold a thread for as long as a turn is parked.
        """
        caller = self.caller(name, id)
        try:
            start = int(request.query_params.get("startIndex", 0))
        except ValueError:
            raise engine.InvalidInput("startIndex must be a whole number.") from None
        lines = [stream.line(caller.session.created_at, {"session.started": {}})]
        for turn in Turn.objects.filter(session=caller.session_id):
            lines += stream.turn_lines(str(turn.id), turn.created_at, turn.ended_at, reports.outcome_of(turn))
            if not turn.ended_at:
                break  # so that lines are only ever added at the end
        if caller.ended_at:
            lines.append(stream.line(caller.ended_at, {"session.ended": {"outcome": "completed"}}))
        headers = {"x-eve-stream-version": stream.VERSION, "x-eve-stream-tail-index": len(lines) - 1}
        text = "".join(f"{jsontext.dumps(line)}\n" for line in lines[start:])
        return HttpResponse(text, content_type="application/x-ndjson; charset=utf-8", headers=headers)
