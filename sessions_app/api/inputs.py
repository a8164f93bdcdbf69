"""What the REST API takes."""

from typing import Any

from rest_framework import serializers

from sessions_app.models import Call, Turn

from .pagination import CursorField
from .serializers import AnyJSON

YEAR_SECONDS = 365 * 24 * 3600


class NewTurn(serializers.Serializer[Any]):
    prompt = serializers.CharField(trim_whitespace=False)
    idempotency_key = serializers.CharField(
        required=False,
        help_text="If you repeat it, nothing new starts, and the answer has `Idempotent-Replayed: true`.",
    )


class NewSession(NewTurn):
    agent = serializers.CharField()
    metadata = serializers.DictField(required=False, help_text="Yours. Tools can read it.")


class Approval(serializers.Serializer[Any]):
    arguments = serializers.DictField(required=False, help_text="To run with, in place of all of the model's.")


class Denial(serializers.Serializer[Any]):
    reason = serializers.CharField(allow_blank=True, default="", help_text="The model reads this.")


class Answer(serializers.Serializer[Any]):
    answer = serializers.CharField(trim_whitespace=False, help_text="If the question has choices, one of them.")


class NewEvent(serializers.Serializer[Any]):
    key = serializers.CharField(trim_whitespace=False)
    output = AnyJSON(allow_null=True, required=False, help_text="The model reads this. If `failed`, it is the error.")
    failed = serializers.BooleanField(default=False)
    event_id = serializers.CharField(
        required=False, allow_null=True, allow_blank=True, help_text="If the key has had it, this is a duplicate."
    )


class Resolution(serializers.Serializer[Any]):
    output = AnyJSON(allow_null=True, help_text="The result or, if `failed`, the error.")
    failed = serializers.BooleanField(default=False)


class Extension(serializers.Serializer[Any]):
    seconds = serializers.IntegerField(min_value=1, max_value=YEAR_SECONDS)


class PageQuery(serializers.Serializer[Any]):
    cursor = CursorField(required=False, help_text="The `next_cursor` of the page before.")
    limit = serializers.IntegerField(min_value=1, max_value=200, default=50)


class SessionQuery(PageQuery):
    agent = serializers.CharField(required=False)
    remote_id = serializers.CharField(required=False, help_text="A watched session's id on its server.")
    parent = serializers.UUIDField(required=False, help_text="It is a child of this session.")  # type: ignore[assignment]
    state = serializers.ChoiceField(Turn.State.values, required=False, help_text="It has a turn in this state.")


class CallQuery(PageQuery):
    session = serializers.UUIDField(required=False)
    kind = serializers.ChoiceField(Call.Kind.values, required=False)
    state = serializers.ChoiceField(Call.State.values, required=False)


class EventQuery(serializers.Serializer[Any]):
    cursor = serializers.IntegerField(min_value=0, max_value=2**63 - 1, default=0, help_text="The last `next_cursor`.")
    limit = serializers.IntegerField(min_value=1, max_value=200, default=50)
