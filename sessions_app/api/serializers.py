"""The shapes of the REST API."""

from typing import Any

from django.db.models import Prefetch, QuerySet
from rest_framework import serializers

from sessions_app.models import Call, Session, TerminalEvent, Turn


class AnyJSON(serializers.JSONField):
    """A value that was parsed at the edge, and passes as it is."""

    def to_internal_value(self, data: Any) -> Any:
        return data


class NewTurn(serializers.Serializer[Any]):
    prompt = serializers.CharField(trim_whitespace=False)
    idempotency_key = serializers.CharField(required=False)


class NewSession(NewTurn):
    agent = serializers.CharField()
    metadata = serializers.DictField(required=False)


class Denial(serializers.Serializer[Any]):
    reason = serializers.CharField(allow_blank=True, default="")


class Resolution(serializers.Serializer[Any]):
    output = AnyJSON(allow_null=True)
    failed = serializers.BooleanField(default=False)


class ResultSerializer(serializers.ModelSerializer[TerminalEvent]):
    outcome = serializers.CharField()
    output = AnyJSON(allow_null=True)

    class Meta:
        model = TerminalEvent
        fields = ["outcome", "ok", "output", "source", "actor", "usage", "created_at"]


class CallSerializer(serializers.ModelSerializer[Call]):
    session = serializers.UUIDField(source="session_id")
    turn = serializers.UUIDField(source="turn_id")
    arguments = AnyJSON(allow_null=True)
    result = ResultSerializer(source="terminal_event", allow_null=True)

    class Meta:
        model = Call
        fields = [
            "id",
            "session",
            "turn",
            "kind",
            "name",
            "state",
            "arguments",
            "result",
            "created_at",
            "deadline",
        ]


class TurnSerializer(serializers.ModelSerializer[Turn]):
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


class SessionSerializer(serializers.ModelSerializer[Session]):
    protocol_version = serializers.IntegerField(allow_null=True)
    metadata = serializers.DictField()
    turns = TurnSerializer(many=True)

    class Meta:
        model = Session
        fields = ["id", "agent", "protocol_version", "metadata", "created_at", "turns"]


def calls() -> QuerySet[Call]:
    return Call.objects.select_related("terminal_event")


def turns() -> QuerySet[Turn]:
    return Turn.objects.with_usage().prefetch_related(Prefetch("calls", calls()))


def sessions() -> QuerySet[Session]:
    return Session.objects.select_related("runtime").prefetch_related(Prefetch("turns", turns()))
