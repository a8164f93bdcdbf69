"""What the REST API gives."""

from datetime import UTC
from typing import Any

from django.db.models import DateTimeField, OuterRef, Prefetch, QuerySet, Subquery
from rest_framework import ISO_8601, serializers

from sessions_app.models import Call, Event, Session, TerminalEvent, Turn
from sessions_app.models.session import SessionQuerySet


class AnyJSON(serializers.JSONField):
    """A value that was parsed at the edge, and passes as it is."""

    def to_internal_value(self, data: Any) -> Any:
        return data


class Moment(serializers.DateTimeField):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(format=ISO_8601, default_timezone=UTC, **kwargs)  # whatever the host's DRF settings say


class Shape(serializers.ModelSerializer[Any]):
    serializer_field_mapping = {**serializers.ModelSerializer.serializer_field_mapping, DateTimeField: Moment}


class ResultSerializer(Shape):
    outcome = serializers.CharField()
    usage = serializers.DictField(allow_null=True)
    output = AnyJSON(allow_null=True)

    class Meta:
        model = TerminalEvent
        fields = ["outcome", "ok", "output", "source", "actor", "usage", "created_at"]


class CallSerializer(Shape):
    session = serializers.UUIDField(source="session_id")
    turn = serializers.UUIDField(source="turn_id")
    remote_call = serializers.UUIDField(source="parent_id", allow_null=True, help_text="Whose callee asks for this.")
    arguments = AnyJSON(allow_null=True)
    question = serializers.CharField(allow_null=True)
    choices = serializers.ListField(child=serializers.CharField(), allow_null=True, help_text="A question's.")
    wakes_at = Moment(allow_null=True, help_text="A timer's.")
    key = serializers.SerializerMethodField(help_text="Of the event that it waits for.")
    child = serializers.UUIDField(source="child.id", allow_null=True, help_text="The session of an agent call.")
    result = ResultSerializer(source="terminal_event", allow_null=True)

    class Meta:
        model = Call
        fields = [
            "id",
            "session",
            "turn",
            "remote_call",
            "kind",
            "name",
            "state",
            "arguments",
            "question",
            "choices",
            "wakes_at",
            "key",
            "child",
            "result",
            "created_at",
            "deadline",
        ]

    def get_key(self, call: Call) -> str | None:
        return call.key or None


class TurnSerializer(Shape):
    output = AnyJSON(allow_null=True)
    error = serializers.SerializerMethodField()
    usage = serializers.SerializerMethodField()
    calls = CallSerializer(many=True)

    class Meta:
        model = Turn
        fields = [
            "id",
            "number",
            "state",
            "prompt",
            "output",
            "error",
            "usage",
            "calls",
            "created_at",
            "ended_at",
        ]

    def get_error(self, turn: Turn) -> str | None:
        return turn.error or None

    def get_usage(self, turn: Any) -> dict[str, int]:
        return {"input_tokens": turn.input_tokens, "output_tokens": turn.output_tokens}


class OutageSerializer(Shape):
    provider = serializers.CharField(source="outage_provider")
    since = Moment(source="outage_since")
    error = serializers.CharField(source="last_error")
    next_try_at = Moment(source="due_at", allow_null=True)

    class Meta:
        model = Session
        fields = ["provider", "since", "error", "next_try_at"]

    def get_attribute(self, instance: Session) -> Session | None:
        return instance if instance.outage_since else None


class SessionSummarySerializer(Shape):
    outage = OutageSerializer(allow_null=True, help_text="Set while it waits for its model's provider.")
    protocol_version = serializers.IntegerField(allow_null=True)
    remote_id = serializers.SerializerMethodField(help_text="Of a watched session, the runtime's own id.")
    parent = serializers.UUIDField(source="parent_id", allow_null=True, help_text="Of a child session.")  # type: ignore[assignment]
    parent_call = serializers.UUIDField(source="parent_call_id", allow_null=True, help_text="The call that it answers.")
    metadata = serializers.DictField()
    state = serializers.ChoiceField(Turn.State.choices, help_text="Of its latest turn.")

    class Meta:
        model = Session
        fields = [
            "id",
            "agent",
            "remote_id",
            "parent",
            "parent_call",
            "state",
            "outage",
            "protocol_version",
            "metadata",
            "created_at",
        ]

    def get_remote_id(self, session: Session) -> str | None:
        return session.remote_id or None


class SessionSerializer(SessionSummarySerializer):
    turns = TurnSerializer(many=True)

    class Meta(SessionSummarySerializer.Meta):
        fields = [*SessionSummarySerializer.Meta.fields, "turns"]


class EventSerializer(Shape):
    turn = serializers.UUIDField(source="turn_id")
    data = AnyJSON()  # type: ignore[assignment]

    class Meta:
        model = Event
        fields = ["id", "turn", "type", "data", "created_at"]


def calls() -> QuerySet[Call]:
    return Call.objects.select_related("terminal_event", "child")


def turns() -> QuerySet[Turn]:
    return Turn.objects.with_usage().prefetch_related(Prefetch("calls", calls()))


def session_summaries() -> SessionQuerySet:
    latest = Turn.objects.filter(session=OuterRef("pk")).order_by("-number").values("state")[:1]
    return Session.objects.select_related("runtime").annotate(state=Subquery(latest))


def sessions() -> QuerySet[Session]:
    return session_summaries().prefetch_related(Prefetch("turns", turns()))
