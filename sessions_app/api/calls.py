from uuid import UUID

from rest_framework.request import Request
from rest_framework.response import Response

from sessions_app import engine

from . import serializers
from .base import TokenView


def call_response(call_id: UUID) -> Response:
    return Response(serializers.CallSerializer(serializers.calls().get(pk=call_id)).data)


class ApproveView(TokenView):
    needs = {"POST": "approve_call"}

    def post(self, request: Request, id: UUID) -> Response:
        engine.approve(id, actor=self.actor)
        return call_response(id)


class DenyView(TokenView):
    needs = {"POST": "deny_call"}

    def post(self, request: Request, id: UUID) -> Response:
        engine.deny(id, **self.fields(serializers.Denial), actor=self.actor)
        return call_response(id)


class ResolveView(TokenView):
    needs = {"POST": "resolve_call"}

    def post(self, request: Request, id: UUID) -> Response:
        engine.resolve(id, **self.fields(serializers.Resolution), actor=self.actor)
        return call_response(id)


class RetryView(TokenView):
    needs = {"POST": "retry_call"}

    def post(self, request: Request, id: UUID) -> Response:
        engine.retry_call(id)
        return call_response(id)
