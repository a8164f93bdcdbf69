import re
from datetime import timedelta
from typing import Any
from uuid import UUID

from rest_framework.request import Request
from rest_framework.response import Response

from sessions_app import engine
from sessions_app.engine.db.fetch import fetch
from sessions_app.models import Call

from . import bodies, inputs, pagination, serializers
from .base import TokenView, validated

SPELLINGS = {"arguments", "argument", "args"}
# As a field of a form, or as a key in broken JSON.
NAMES_ARGUMENTS = re.compile(rb"""(^|[&{,"'])\s*arg(s|uments?)\s*(["'=:[]|%5B)""", re.IGNORECASE)


def call_response(call_id: UUID) -> Response:
    return Response(serializers.CallSerializer(fetch(Call, call_id)).data)


def _change(request: Request) -> dict[str, Any]:
    """An approval may come with any body. But one that tries to change the arguments must not approve the model's."""
    body = bodies.read_body(request)
    try:
        fields = bodies.parse(bodies.decode(request, body))
    except bodies.BadBody:
        if NAMES_ARGUMENTS.search(body):
            raise
        return {}
    named = fields.items() if isinstance(fields, dict) else ()
    return validated(inputs.Approval(data={key: value for key, value in named if key.lower() in SPELLINGS}))


class CallsView(TokenView):
    needs = {"GET": "view_call"}

    def get(self, request: Request) -> Response:
        filters = self.query(inputs.CallQuery)
        limit, cursor = filters.pop("limit"), filters.pop("cursor", None)
        return Response(
            pagination.newest_first(serializers.calls().filter(**filters), serializers.CallSerializer, limit, cursor)
        )


class CallView(TokenView):
    needs = {"GET": "view_call"}

    def get(self, request: Request, id: UUID) -> Response:
        return call_response(id)


class ApproveView(TokenView):
    needs = {"POST": "approve_call"}

    def post(self, request: Request, id: UUID) -> Response:
        engine.approve(id, **_change(request), actor=self.actor)
        return call_response(id)


class DenyView(TokenView):
    needs = {"POST": "deny_call"}

    def post(self, request: Request, id: UUID) -> Response:
        engine.deny(id, **self.fields(inputs.Denial), actor=self.actor)
        return call_response(id)


class AnswerView(TokenView):
    needs = {"POST": "answer_call"}

    def post(self, request: Request, id: UUID) -> Response:
        engine.answer(id, **self.fields(inputs.Answer), actor=self.actor)
        return call_response(id)


class ResolveView(TokenView):
    needs = {"POST": "resolve_call"}

    def post(self, request: Request, id: UUID) -> Response:
        engine.resolve(id, **self.fields(inputs.Resolution), actor=self.actor)
        return call_response(id)


class RetryView(TokenView):
    needs = {"POST": "retry_call"}

    def post(self, request: Request, id: UUID) -> Response:
        engine.retry_call(id)
        return call_response(id)


class ExtendView(TokenView):
    needs = {"POST": "extend_call"}

    def post(self, request: Request, id: UUID) -> Response:
        engine.extend(id, timedelta(**self.fields(inputs.Extension)))
        return call_response(id)
