"""The serializers of the REST API's responses."""

from datetime import UTC
from functools import cache
from typing import Any

from django.db.models import DateTimeField
from django.urls import reverse
from rest_framework import ISO_8601, serializers

from sessions_app.models import (
    Call,
    ChangedFile,
    FolderNotice,
    Session,
    StoredAttachment,
    TerminalEvent,
    Turn,
    shows_text,
)


class AnyJSON(serializers.JSONField):
    """A field for any JSON value, which passes unchanged since the body has already been parsed."""

    def to_internal_value(self, data: Any) -> Any:
        return data


class Moment(serializers.DateTimeField):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(format=ISO_8601, default_timezone=UTC, **kwargs)  # whatever the host's DRF settings say


class Dollars(serializers.CharField):
    def to_representation(self, value: Any) -> str:
        return f"{value:f}"


class TextOrNull(serializers.CharField):
    """A read-only text field that gives null in place of an empty text."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(read_only=True, allow_null=True, **kwargs)

    def to_representation(self, value: Any) -> Any:
        return value or None


class OwnerAwareSerializer(serializers.Serializer[Any]):
    """A record of which a session's owner sees less than staff do."""

    def to_representation(self, instance: Any) -> dict[str, Any]:
        shown = super().to_representation(instance)
        return shown | self.for_owner(instance) if self.context.get("as_owner") else shown

    def for_owner(self, instance: Any) -> dict[str, Any]:
        """Return the fields that an owner gets in place of the real ones."""
        return {}


class RowSerializer(OwnerAwareSerializer, serializers.ModelSerializer[Any]):
    serializer_field_mapping = {**serializers.ModelSerializer.serializer_field_mapping, DateTimeField: Moment}


class UsageSerializer(serializers.Serializer[Any]):
    requests = serializers.IntegerField()
    input_tokens = serializers.IntegerField()
    output_tokens = serializers.IntegerField()
    cost = Dollars(allow_null=True, help_text="In US dollars. Null if the price of any request is unknown.")
    unpriced_requests = serializers.IntegerField()
    known_cost = Dollars(help_text="Of the other requests.")


class AttachmentSerializer(RowSerializer):
    url = serializers.SerializerMethodField(help_text="A path on this site.")

    class Meta:
        model = StoredAttachment
        fields = ["id", "name", "media_type", "size", "left_out", "guessed_encoding", "url"]
        extra_kwargs = {
            "left_out": {"help_text": "What the model does not get of the file, and why. Empty if it gets all."},
            "guessed_encoding": {"help_text": "The encoding that a text was read in, if it is not Unicode."},
        }

    def get_url(self, file: StoredAttachment) -> str:
        return reverse("layover:attachment", args=[file.id])


class ToolUseSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    arguments = AnyJSON(allow_null=True)
    call = serializers.UUIDField(source="call_id", allow_null=True)
    ok = serializers.BooleanField(allow_null=True, help_text="Null while it is open.")
    output = AnyJSON(allow_null=True)


class MessageSerializer(serializers.Serializer[Any]):
    id = serializers.CharField()
    turn = serializers.UUIDField(source="turn_id")
    role = serializers.ChoiceField(["user", "assistant", "tool"])
    text = serializers.CharField(allow_blank=True)
    attachments = AttachmentSerializer(many=True)
    tool = ToolUseSerializer(allow_null=True)
    created_at = Moment()


class ResultSerializer(RowSerializer):
    outcome = serializers.CharField()
    usage = serializers.DictField(allow_null=True)
    output = AnyJSON(allow_null=True)

    class Meta:
        model = TerminalEvent
        fields = ["outcome", "ok", "output", "source", "actor", "usage", "created_at"]

    def for_owner(self, instance: TerminalEvent) -> dict[str, Any]:
        return {"actor": "", "usage": None, **({} if instance.call.shows_result else {"output": None})}


class CallSerializer(RowSerializer):
    session = serializers.UUIDField(source="session_id")
    turn = serializers.UUIDField(source="turn_id")
    remote_call = serializers.UUIDField(source="parent_id", allow_null=True, help_text="Whose callee asks for this.")
    arguments = AnyJSON(allow_null=True)
    question = serializers.CharField(allow_null=True)
    choices = serializers.ListField(child=serializers.CharField(), allow_null=True, help_text="A question's.")
    wakes_at = Moment(allow_null=True, help_text="A timer's.")
    key = TextOrNull(help_text="Of the event that it waits for.")
    approver = serializers.SerializerMethodField(
        help_text="Of an approval: `staff`, or `owner` if they may decide too."
    )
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
            "approver",
            "child",
            "result",
            "created_at",
            "deadline",
        ]
        extra_kwargs = {"deadline": {"required": True, "help_text": "Null if another program ends the call."}}

    def get_approver(self, call: Call) -> str | None:
        return call.approver if call.is_approval else None

    def for_owner(self, instance: Call) -> dict[str, Any]:
        return {"key": None, **({} if instance.tool_shown else {"arguments": None})}


class TurnSerializer(RowSerializer):
    attachments = AttachmentSerializer(many=True, source="shown_attachments")
    output = AnyJSON(allow_null=True)
    error = TextOrNull()
    replaced = TextOrNull(
        help_text="What a chat's Regenerate or Edit took out of the conversation: the `turn`, or only its `answer`."
    )
    usage = serializers.SerializerMethodField(
        help_text="A `Usage`, with that of its child sessions. Empty for an owner."
    )
    calls = CallSerializer(many=True, source="shown_calls")

    class Meta:
        model = Turn
        fields = [
            "id",
            "number",
            "state",
            "prompt",
            "attachments",
            "output",
            "error",
            "is_refused",
            "replaced",
            "usage",
            "calls",
            "created_at",
            "ended_at",
        ]
        extra_kwargs = {"prompt": {"required": True}}

    def get_usage(self, turn: Any) -> dict[str, Any]:
        return shown(UsageSerializer, turn.shown_usage)

    def for_owner(self, instance: Turn) -> dict[str, Any]:
        texts = {} if shows_text(instance.session) else {"prompt": "", "output": None}
        return {"usage": {}, "error": instance.error_for_owner or None, **texts}


class OutageSerializer(RowSerializer):
    provider = serializers.CharField(source="outage_provider")
    since = Moment(source="outage_since")
    error = serializers.CharField(source="last_error")
    next_try_at = Moment(source="due_at", allow_null=True)

    class Meta:
        model = Session
        fields = ["provider", "since", "error", "next_try_at"]

    def get_attribute(self, instance: Session) -> Session | None:
        return instance if instance.outage_since else None


class SessionSummarySerializer(RowSerializer):
    outage = OutageSerializer(allow_null=True, help_text="Set while it waits for its model's provider.")
    protocol_version = serializers.IntegerField(allow_null=True)
    remote_id = TextOrNull(help_text="Of a watched session, the runtime's own id.")
    parent = serializers.UUIDField(source="parent_id", allow_null=True, help_text="Of a child session.")  # type: ignore[assignment]
    parent_call = serializers.UUIDField(source="parent_call_id", allow_null=True, help_text="The call that it answers.")
    metadata = serializers.DictField()
    state = serializers.ChoiceField(Turn.State.choices, source="latest_state", help_text="Of its latest turn.")
    owner = serializers.CharField(source="owner_id", allow_null=True, help_text="The id of a user.")

    class Meta:
        model = Session
        fields = [
            "id",
            "agent",
            "owner",
            "remote_id",
            "parent",
            "parent_call",
            "state",
            "outage",
            "protocol_version",
            "metadata",
            "created_at",
        ]

    def for_owner(self, instance: Session) -> dict[str, Any]:
        return {"metadata": {}, "outage": None}


class SessionSerializer(SessionSummarySerializer):
    turns = TurnSerializer(many=True, source="shown_turns")

    class Meta(SessionSummarySerializer.Meta):
        fields = [*SessionSummarySerializer.Meta.fields, "turns"]


class EventSerializer(serializers.Serializer[Any]):
    id = serializers.IntegerField(read_only=True)
    turn = serializers.UUIDField(source="turn_id")
    type = serializers.CharField()
    data = AnyJSON()  # type: ignore[assignment]
    created_at = Moment(required=False)


class ChangedFileSerializer(serializers.Serializer[Any]):
    path = serializers.CharField(help_text="In the session's folder. A byte that is not UTF-8 is a lone surrogate.")
    status = serializers.ChoiceField(["added", "modified", "deleted"])
    mode = serializers.SerializerMethodField(help_text="Its permissions in octal, such as `644`.")
    size = serializers.IntegerField(help_text="In the folder. The content's differs if a secret was replaced.")
    is_link = serializers.BooleanField(help_text="A link's content is its target.")
    is_stored = serializers.BooleanField(help_text="False if it was deleted, or was past `MAX_FOLDER_BYTES`.")
    content_url = serializers.SerializerMethodField(help_text="A path on this site. Null unless it is stored.")
    diff_url = serializers.SerializerMethodField(help_text="A path on this site.")

    def get_mode(self, file: ChangedFile) -> str:
        return f"{file.mode:03o}"

    def get_content_url(self, file: ChangedFile) -> str | None:
        return reverse("layover:file-content", args=[file.session_id, file.id]) if file.is_stored else None

    def get_diff_url(self, file: ChangedFile) -> str:
        return reverse("layover:file-diff", args=[file.session_id, file.id])


class FolderNoticeSerializer(RowSerializer):
    turn = serializers.UUIDField(source="turn_id")
    is_problem = serializers.BooleanField()

    class Meta:
        model = FolderNotice
        fields = ["id", "turn", "code", "is_problem", "text", "created_at"]


def shown(serializer: type[serializers.Serializer[Any]], row: Any, *, as_owner: bool = False) -> dict[str, Any]:
    return dict(_instance(serializer, as_owner).to_representation(row))


@cache
def _instance(serializer: type[serializers.Serializer[Any]], as_owner: bool) -> serializers.Serializer[Any]:
    """Return a cached serializer, since making its fields costs more than using them."""
    return serializer(context={"as_owner": as_owner})
