from typing import Any
from uuid import UUID

from django.db.models import Exists, OuterRef
from rest_framework.request import Request
from rest_framework.response import Response

from sessions_app import engine
from sessions_app.engine.db.fetch import fetch
from sessions_app.engine.limits import MAX_METADATA_FILTERS, check_key, senders_key
from sessions_app.engine.sessions import add_or_find_turn, start_or_find_session
from sessions_app.models import Event, Session, Turn

from . import inputs, pagination, serializers
from .base import TokenView


def session_response(session_id: UUID, status: int = 200) -> Response:
    try:
        return Response(serializers.SessionSerializer(serializers.sessions().get(pk=session_id)).data, status)
    except Session.DoesNotExist:
        raise engine.NotFound(f"There is no session with the id {session_id}.") from None


def turn_response(turn_id: UUID, status: int = 200) -> Response:
    return Response(serializers.TurnSerializer(serializers.turns().get(pk=turn_id)).data, status)


def _keyed(view: TokenView, takes: type[inputs.NewTurn]) -> dict[str, Any]:
    fields = view.fields(takes)
    check_key(key := fields.get("idempotency_key", ""))
    return {**fields, "idempotency_key": senders_key(f"api:{view.request.user.pk}", key)}


def _marked(response: Response, is_new: bool) -> Response:
    """A header tells a replay from a start, since programs rely on the 201 for both."""
    response["Idempotent-Replayed"] = "false" if is_new else "true"
    return response


class SessionsView(TokenView):
    needs = {"GET": "view_session", "POST": "add_session"}

    def get(self, request: Request) -> Response:
        given = request.query_params
        metadata = {name: text for name, text in given.dict().items() if name.startswith("metadata.")}
        if any(len(given.getlist(name)) > 1 for name in metadata):
            raise engine.InvalidInput("A metadata key can be given only once. Ask for each value by itself.")
        if len(metadata) > MAX_METADATA_FILTERS:
            raise engine.InvalidInput(f"A list can be filtered by at most {MAX_METADATA_FILTERS} metadata keys.")
        query, rows = self.query(inputs.SessionQuery, prefix="metadata."), serializers.session_summaries()
        for name, text in metadata.items():
            rows = rows.with_metadata_text(name.removeprefix("metadata."), text)
        if "agent" in query:
            rows = rows.filter(agent=query["agent"])
        if "parent" in query:
            rows = rows.filter(parent=query["parent"])
        if "remote_id" in query:
            rows = rows.with_remote_id(query["remote_id"])
        if "state" in query:
            rows = rows.filter(Exists(Turn.objects.filter(session=OuterRef("pk"), state=query["state"])))
        return Response(
            pagination.newest_first(rows, serializers.SessionSummarySerializer, query["limit"], query.get("cursor"))
        )

    def post(self, request: Request) -> Response:
        session, is_new = start_or_find_session(**_keyed(self, inputs.NewSession))
        return _marked(session_response(session.id, 201), is_new)


class SessionView(TokenView):
    needs = {"GET": "view_session"}

    def get(self, request: Request, id: UUID) -> Response:
        return session_response(id)


class EventsView(TokenView):
    needs = {"GET": "view_session"}

    def get(self, request: Request, id: UUID) -> Response:
        """One advance commits at a time, so no event can appear behind a cursor."""
        query = self.query(inputs.EventQuery)
        events = Event.objects.committed().filter(session=fetch(Session, id), id__gt=query["cursor"])
        page = list(events[: query["limit"]])
        results = serializers.EventSerializer(page, many=True).data
        return Response({"results": results, "next_cursor": page[-1].id if page else query["cursor"]})


class TurnsView(TokenView):
    needs = {"POST": "add_turn"}

    def post(self, request: Request, id: UUID) -> Response:
        turn, is_new = add_or_find_turn(id, **_keyed(self, inputs.NewTurn))
        return _marked(turn_response(turn.id, 201), is_new)


class CancelView(TokenView):
    needs = {"POST": "cancel_session"}

    def post(self, request: Request, id: UUID) -> Response:
        return Response({"cancelled": [str(turn.id) for turn in engine.cancel(id, actor=self.actor)]})


class RetryTurnView(TokenView):
    needs = {"POST": "retry_turn"}

    def post(self, request: Request, id: UUID) -> Response:
        return turn_response(engine.retry_turn(id).id)
