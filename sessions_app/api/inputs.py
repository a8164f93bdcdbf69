"""The serializers that validate the REST API's bodies and query parameters."""

from typing import Any

from rest_framework import ISO_8601, serializers

from sessions_app.declarations.attachments import MAX_FILES, Attachment
from sessions_app.engine.calls.kind import KINDS
from sessions_app.models import Call, Turn

from .base import refuse_unknown
from .bodies import from_base64
from .pagination import CursorField
from .serializers import AnyJSON, Moment

YEAR_SECONDS = 365 * 24 * 3600


class Base64(serializers.Field[bytes, Any, str, Any]):
    def to_internal_value(self, data: Any) -> bytes:
        try:
            return from_base64(data)
        except (AttributeError, ValueError):
            raise serializers.ValidationError("This must be base64, with no `data:` before it.") from None


class NoFields(serializers.Serializer[Any]):
    pass


class NewAttachment(serializers.Serializer[Any]):
    name = serializers.CharField()
    media_type = serializers.CharField(required=False, allow_blank=True, help_text="By default, guessed from the name.")
    data = Base64()  # type: ignore[assignment]

    def to_internal_value(self, data: Any) -> Any:
        refuse_unknown(data, self.fields)
        return super().to_internal_value(data)

    def validate(self, attrs: dict[str, Any]) -> Attachment:
        try:
            return Attachment(**attrs)
        except ValueError as error:
            raise serializers.ValidationError(str(error)) from None


class NewTurn(serializers.Serializer[Any]):
    prompt = serializers.CharField(trim_whitespace=False, allow_blank=True, help_text="Empty only beside attachments.")
    attachments = serializers.ListSerializer[Any](child=NewAttachment(), required=False, max_length=MAX_FILES)
    idempotency_key = serializers.CharField(
        required=False,
        help_text="If you repeat it, nothing new starts, and the answer has `Idempotent-Replayed: true`.",
    )


class NewSession(NewTurn):
    agent = serializers.CharField()
    metadata = serializers.DictField(required=False, help_text="Yours. Tools can read it.")
    owner = serializers.CharField(required=False, help_text="The id of a user.")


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


class SessionFilters(serializers.Serializer[Any]):
    agent = serializers.CharField(required=False)
    owner = serializers.CharField(required=False, help_text="The id of a user.")


class UsageQuery(SessionFilters):
    since = Moment(required=False, input_formats=[ISO_8601])
    until = Moment(required=False, input_formats=[ISO_8601], help_text="Up to this moment, but without it.")


class MessageQuery(serializers.Serializer[Any]):
    cursor = serializers.IntegerField(min_value=0, max_value=2**30, default=0, help_text="The last turn to leave out.")
    limit = serializers.IntegerField(min_value=1, max_value=200, default=50, help_text="Of turns.")


class SessionQuery(PageQuery, SessionFilters):
    remote_id = serializers.CharField(required=False, help_text="A watched session's id on its server.")
    parent = serializers.UUIDField(required=False, help_text="It is a child of this session.")  # type: ignore[assignment]
    state = serializers.ChoiceField(Turn.State.values, required=False, help_text="It has a turn in this state.")


class CallQuery(PageQuery):
    session = serializers.UUIDField(required=False)
    kind = serializers.ChoiceField(list(KINDS), required=False)
    state = serializers.ChoiceField(Call.State.values, required=False)


class EventQuery(serializers.Serializer[Any]):
    cursor = serializers.IntegerField(
        min_value=0,
        max_value=2**63 - 1,
        default=0,
        help_text="The `next_cursor` of the page before, or an event's `id`.",
    )
    limit = serializers.IntegerField(min_value=1, max_value=200, default=50)


class NoticeQuery(EventQuery):
    cursor = serializers.IntegerField(
        min_value=0,
        max_value=2**63 - 1,
        default=0,
        help_text="The `next_cursor` of the page before, or a notice's `id`.",
    )


class FileQuery(serializers.Serializer[Any]):
    cursor = serializers.CharField(required=False, help_text="The `next_cursor` of the page before.")
    limit = serializers.IntegerField(min_value=1, max_value=200, default=50)
