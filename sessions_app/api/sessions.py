from functools import partial
from typing import Any
from uuid import UUID

from django.db.models import Exists, OuterRef
from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request
from rest_framework.response import Response

from sessions_app import engine
from sessions_app.declarations import registry
from sessions_app.engine import files
from sessions_app.engine.db import limited_transaction
from sessions_app.engine.limits import MAX_METADATA_FILTERS, check_key, owner_id, senders_key
from sessions_app.engine.sessions import add_or_find_turn, start_or_find_session
from sessions_app.models import EventBatch, Session, SessionQuerySet, Turn, messages_of
from sessions_app.origins.copilot.raw_events import events_after
from sessions_app.web.scope import OUTSIDE, scope_of

from . import bodies, inputs, pagination, queries, serializers
from .user_view import UserView

METADATA = "metadata."


def filtered(view: UserView, rows: SessionQuerySet, query: dict[str, Any]) -> SessionQuerySet:
    """Keep the sessions that the user may see and that match the agent, owner and metadata filters.

    The list of sessions and the usage route share these filters.
    """
    given = view.request.query_params
    metadata = {name: text for name, text in given.dict().items() if name.startswith(METADATA)}
    if metadata and view.as_owner:
        raise PermissionDenied("Only staff may filter by metadata.")
    if len(metadata) > MAX_METADATA_FILTERS:
        raise engine.InvalidInput(f"A list can be filtered by at most {MAX_METADATA_FILTERS} metadata keys.")
    for name, text in metadata.items():
        rows = rows.with_metadata_text(name.removeprefix(METADATA), text)
    if "agent" in query:
        rows = rows.filter(agent=query["agent"])
    if "owner" in query:
        rows = rows.filter(owner=owner_id(query["owner"]))
    return view.visible(rows)


def _session_response(view: UserView, session: Session, status: int = 200) -> Response:
    return Response(view.shown(serializers.SessionSerializer, queries.whole_session(session)), status)


def _turn_response(view: UserView, turn: Turn, status: int = 200) -> Response:
    return Response(view.shown(serializers.TurnSerializer, queries.whole_turn(turn.pk)), status)


def _prompt_fields(view: UserView, takes: type[inputs.NewTurn]) -> dict[str, Any]:
    fields = view.fields(takes)
    check_key(key := fields.get("idempotency_key", ""))
    return {**fields, "idempotency_key": senders_key(f"api:{view.request.user.pk}", key)}


def _with_replay_header(response: Response, is_new: bool) -> Response:
    """Set the header that tells a replay from a first request, since programs rely on a 201 for both."""
    response["Idempotent-Replayed"] = "false" if is_new else "true"
    return response


class SessionsView(UserView):
    needs = {"GET": "view_session", "POST": "add_session"}
    serves_owners = True
    body_limit = bodies.MAX_PROMPT_BODY_BYTES

    def get(self, request: Request) -> Response:
        query = self.query(inputs.SessionQuery, prefix=METADATA)
        rows = filtered(self, queries.session_summaries(), query)
        if "parent" in query or self.as_owner:  # an owner's list leaves out child sessions by default
            rows = rows.filter(parent=query.get("parent"))
        if "remote_id" in query:
            rows = rows.with_remote_id(query["remote_id"])
        if "state" in query:
            rows = rows.filter(Exists(Turn.objects.filter(session=OuterRef("pk"), state=query["state"])))
        show = partial(self.shown, serializers.SessionSummarySerializer)
        return Response(pagination.newest_first(rows, show, query["limit"], query.get("cursor")))

    def post(self, request: Request) -> Response:
        fields = _prompt_fields(self, inputs.NewSession)
        session, is_new = self._start_own(fields) if self.as_owner else self._start_as_staff(fields)
        return _with_replay_header(_session_response(self, session, 201), is_new)

    def _start_own(self, fields: dict[str, Any]) -> tuple[Session, bool]:
        if fields.get("metadata") or "owner" in fields:
            raise PermissionDenied("Only staff may give a session's `metadata` or `owner`.")
        offer = agent.serve_owners if (agent := registry.find(fields["agent"])) else False
        fields |= {"metadata": self.metadata_granted(fields["agent"], offer), "owner": self.request.user.pk}
        return start_or_find_session(**fields, is_self_served=True)

    def _start_as_staff(self, fields: dict[str, Any]) -> tuple[Session, bool]:
        if not (scope := scope_of(self.request)).is_narrowed:
            return start_or_find_session(**fields)
        if "owner" in fields:  # who might be another tenant's customer
            raise PermissionDenied("Only those who may see every session may give an `owner`.")
        fields["attachments"] = files.read(fields.get("attachments", ()))  # before any lock is held
        with limited_transaction():
            if not scope.has((started := start_or_find_session(**fields))[0]):
                raise PermissionDenied(OUTSIDE)
        return started


class SessionView(UserView):
    needs = {"GET": "view_session"}
    serves_owners = True

    def get(self, request: Request, id: UUID) -> Response:
        return _session_response(self, self.row(Session, id))


class MessagesView(UserView):
    needs = {"GET": "view_session"}
    serves_owners = True

    def get(self, request: Request, id: UUID) -> Response:
        """Return a page of the transcript. A page has only whole turns."""
        turns, query = self.row(Session, id).turns, self.query(inputs.MessageQuery)
        last = query["cursor"] + query["limit"]
        messages = messages_of(turns.filter(number__gt=query["cursor"], number__lte=last), as_owner=self.as_owner)
        following = last if turns.filter(number__gt=last).exists() else None
        return Response({"results": self.shown(serializers.MessageSerializer, messages), "next_cursor": following})


class EventsView(UserView):
    """The runtime's raw events of a session. Owners may not read them, since they hold the agent's instructions."""

    needs = {"GET": "view_session"}

    def get(self, request: Request, id: UUID) -> Response:
        """Return a page of events. One advance commits at a time, so no event can appear behind a cursor."""
        query = self.query(inputs.EventQuery)
        batches, limit = EventBatch.objects.filter(session=self.row(Session, id), is_kept=True), query["limit"]
        events = events_after(batches, query["cursor"], limit + 1)
        following = events[limit - 1].id if len(events) > limit else None
        return Response({"results": self.shown(serializers.EventSerializer, events[:limit]), "next_cursor": following})


class TurnsView(UserView):
    needs = {"POST": "add_turn"}
    serves_owners = True
    body_limit = bodies.MAX_PROMPT_BODY_BYTES

    def post(self, request: Request, id: UUID) -> Response:
        session = self.row(Session, id)
        if self.as_owner:
            self.check_still_served(session)
        turn, is_new = add_or_find_turn(session, **_prompt_fields(self, inputs.NewTurn))
        return _with_replay_header(_turn_response(self, turn, 201), is_new)


class CancelView(UserView):
    needs = {"POST": "cancel_session"}
    serves_owners = True

    def post(self, request: Request, id: UUID) -> Response:
        if (session := self.row(Session, id)).parent_id and self.as_owner:  # its parent would go on without its check
            raise PermissionDenied("Only staff may cancel a child session alone. Cancel the session that you started.")
        turns = engine.cancel(session, **self.fields(inputs.NoFields), actor=self.actor)
        return Response({"cancelled": [str(turn.id) for turn in turns]})


class RetryTurnView(UserView):
    needs = {"POST": "retry_turn"}

    def post(self, request: Request, id: UUID) -> Response:
        return _turn_response(self, engine.retry_turn(self.row(Turn, id), **self.fields(inputs.NoFields)))
