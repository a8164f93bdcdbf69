from datetime import timedelta
from functools import partial
from uuid import UUID

from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request
from rest_framework.response import Response

from sessions_app import engine
from sessions_app.engine.db import fetch
from sessions_app.models import Call

from . import inputs, pagination, queries, serializers
from .user_view import UserView


class CallsView(UserView):
    needs = {"GET": "view_call"}
    serves_owners = True

    def get(self, request: Request) -> Response:
        filters, show = self.query(inputs.CallQuery), partial(self.shown, serializers.CallSerializer)
        limit, cursor = filters.pop("limit"), filters.pop("cursor", None)
        return Response(pagination.newest_first(self.visible(queries.calls()).filter(**filters), show, limit, cursor))


class OneCallView(UserView):
    def as_it_is_now(self, call: Call) -> Response:
        return Response(self.shown(serializers.CallSerializer, fetch(Call, call)))

    def to_decide(self, id: UUID) -> Call:
        """Fetch a call that the user wants to decide, and refuse an owner who may not.

        A call that has ended is refused here too, since the engine's own refusal would tell an owner who decided it.
        """
        call = self.row(Call, id)
        if self.as_owner and call.is_approval and call.approver != "owner":
            raise PermissionDenied("Only staff may decide this approval.")
        if self.as_owner and call.result:
            raise engine.Conflict(f"Nothing was changed: this call has already ended ({call.result.outcome}).")
        if self.as_owner:
            self.check_still_served(call.session)
        return call


class CallView(OneCallView):
    needs = {"GET": "view_call"}
    serves_owners = True

    def get(self, request: Request, id: UUID) -> Response:
        return Response(self.shown(serializers.CallSerializer, self.row(Call, id)))


class ApproveView(OneCallView):
    needs = {"POST": "approve_call"}
    serves_owners = True

    def post(self, request: Request, id: UUID) -> Response:
        call, change = self.to_decide(id), self.fields(inputs.Approval)
        if self.as_owner and change:
            raise PermissionDenied("Only staff may change a call's arguments.")
        engine.approve(call, **change, actor=self.actor)
        return self.as_it_is_now(call)


class DenyView(OneCallView):
    needs = {"POST": "deny_call"}
    serves_owners = True

    def post(self, request: Request, id: UUID) -> Response:
        engine.deny(call := self.to_decide(id), **self.fields(inputs.Denial), actor=self.actor)
        return self.as_it_is_now(call)


class AnswerView(OneCallView):
    needs = {"POST": "answer_call"}
    serves_owners = True

    def post(self, request: Request, id: UUID) -> Response:
        engine.answer(call := self.to_decide(id), **self.fields(inputs.Answer), actor=self.actor)
        return self.as_it_is_now(call)


class ResolveView(OneCallView):
    needs = {"POST": "resolve_call"}

    def post(self, request: Request, id: UUID) -> Response:
        engine.resolve(call := self.row(Call, id), **self.fields(inputs.Resolution), actor=self.actor)
        return self.as_it_is_now(call)


class RetryView(OneCallView):
    needs = {"POST": "retry_call"}

    def post(self, request: Request, id: UUID) -> Response:
        engine.retry_call(call := self.row(Call, id), **self.fields(inputs.NoFields), actor=self.actor)
        return self.as_it_is_now(call)


class ExtendView(OneCallView):
    needs = {"POST": "extend_call"}

    def post(self, request: Request, id: UUID) -> Response:
        engine.extend(call := self.row(Call, id), timedelta(**self.fields(inputs.Extension)))
        return self.as_it_is_now(call)
