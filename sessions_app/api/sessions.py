from uuid import UUID

from rest_framework.request import Request
from rest_framework.response import Response

from sessions_app import engine
from sessions_app.models import Session

from . import serializers
from .base import TokenView


def session_response(session_id: UUID, status: int = 200) -> Response:
    try:
        return Response(serializers.SessionSerializer(serializers.sessions().get(pk=session_id)).data, status)
    except Session.DoesNotExist:
        raise engine.NotFound(f"There is no session with the id {session_id}.") from None


def turn_response(turn_id: UUID, status: int = 200) -> Response:
    return Response(serializers.TurnSerializer(serializers.turns().get(pk=turn_id)).data, status)


class SessionsView(TokenView):
    needs = {"POST": "add_session"}

    def post(self, request: Request) -> Response:
        return session_response(engine.start_session(**self.fields(serializers.NewSession)).id, 201)


class SessionView(TokenView):
    needs = {"GET": "view_session"}

    def get(self, request: Request, id: UUID) -> Response:
        return session_response(id)


class TurnsView(TokenView):
    needs = {"POST": "add_turn"}

    def post(self, request: Request, id: UUID) -> Response:
        return turn_response(engine.send_prompt(id, **self.fields(serializers.NewTurn)).id, 201)


class CancelView(TokenView):
    needs = {"POST": "cancel_session"}

    def post(self, request: Request, id: UUID) -> Response:
        return Response({"cancelled": [str(turn.id) for turn in engine.cancel(id, actor=self.actor)]})


class RetryTurnView(TokenView):
    needs = {"POST": "retry_turn"}

    def post(self, request: Request, id: UUID) -> Response:
        return turn_response(engine.retry_turn(id).id)
