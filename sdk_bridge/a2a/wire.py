"""Converting between the JSON of A2A 0.3 or 1.0 and the SDK's protobuf types, which model 1.0. No I/O.

Protobuf would round a large number, and refuse deep nesting. So inside those types, a part's data is JSON text.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from a2a import types as pb
from a2a.compat.v0_3 import conversions as convert
from a2a.compat.v0_3 import types as old
from a2a.utils.proto_utils import parse_lenient
from google.protobuf.json_format import MessageToDict, ParseError
from pydantic import BaseModel, ValidationError

from sdk_bridge import jsontext
from sdk_bridge.file_names import file_name
from sdk_bridge.remote import RemoteFile

from .versions import Version

BASE64 = re.compile(r"[A-Za-z0-9+/]*")


class Malformed(ValueError):
    """The JSON is not valid A2A. The message says which field is wrong, and how."""


@dataclass(frozen=True)
class Method:
    name: str
    params: Any  # the protobuf type of its params
    old_name: str = ""  # its name in 0.3, or empty if 0.3 lacks the method
    old_request: Any = None
    from_old: Any = None
    to_old: Any = None  # only for the methods that Layover calls

    def name_in(self, version: Version) -> str:
        return self.old_name if version is Version.V0_3 else self.name


SEND = Method(
    "SendMessage",
    pb.SendMessageRequest,
    "message/send",
    old.SendMessageRequest,
    convert.to_core_send_message_request,
    convert.to_compat_send_message_request,
)
STREAM = Method(
    "SendStreamingMessage",
    pb.SendMessageRequest,
    "message/stream",
    old.SendMessageRequest,
    convert.to_core_send_message_request,
)
GET = Method(
    "GetTask",
    pb.GetTaskRequest,
    "tasks/get",
    old.GetTaskRequest,
    convert.to_core_get_task_request,
    convert.to_compat_get_task_request,
)
LIST = Method("ListTasks", pb.ListTasksRequest)
CANCEL = Method(
    "CancelTask",
    pb.CancelTaskRequest,
    "tasks/cancel",
    old.CancelTaskRequest,
    convert.to_core_cancel_task_request,
    convert.to_compat_cancel_task_request,
)
SUBSCRIBE = Method(
    "SubscribeToTask",
    pb.SubscribeToTaskRequest,
    "tasks/resubscribe",
    old.TaskResubscriptionRequest,
    convert.to_core_subscribe_to_task_request,
)
CREATE_CONFIG = Method(
    "CreateTaskPushNotificationConfig",
    pb.TaskPushNotificationConfig,
    "tasks/pushNotificationConfig/set",
    old.SetTaskPushNotificationConfigRequest,
    convert.to_core_create_task_push_notification_config_request,
)
GET_CONFIG = Method(
    "GetTaskPushNotificationConfig",
    pb.GetTaskPushNotificationConfigRequest,
    "tasks/pushNotificationConfig/get",
    old.GetTaskPushNotificationConfigRequest,
    convert.to_core_get_task_push_notification_config_request,
)
LIST_CONFIGS = Method(
    "ListTaskPushNotificationConfigs",
    pb.ListTaskPushNotificationConfigsRequest,
    "tasks/pushNotificationConfig/list",
    old.ListTaskPushNotificationConfigRequest,
    convert.to_core_list_task_push_notification_config_request,
)
DELETE_CONFIG = Method(
    "DeleteTaskPushNotificationConfig",
    pb.DeleteTaskPushNotificationConfigRequest,
    "tasks/pushNotificationConfig/delete",
    old.DeleteTaskPushNotificationConfigRequest,
    convert.to_core_delete_task_push_notification_config_request,
)
EXTENDED_CARD = Method(
    "GetExtendedAgentCard",
    pb.GetExtendedAgentCardRequest,
    "agent/getAuthenticatedExtendedCard",
    old.GetAuthenticatedExtendedCardRequest,
    convert.to_core_get_extended_agent_card_request,
)
METHODS = (
    SEND,
    STREAM,
    GET,
    LIST,
    CANCEL,
    SUBSCRIBE,
    CREATE_CONFIG,
    GET_CONFIG,
    LIST_CONFIGS,
    DELETE_CONFIG,
    EXTENDED_CARD,
)

OLD_EVENTS: dict[str, tuple[Any, str, Callable[[Any], Any]]] = {  # by their `kind`
    "task": (old.Task, "task", convert.to_core_task),
    "message": (old.Message, "message", convert.to_core_message),
    "status-update": (old.TaskStatusUpdateEvent, "status_update", convert.to_core_task_status_update_event),
    "artifact-update": (old.TaskArtifactUpdateEvent, "artifact_update", convert.to_core_task_artifact_update_event),
}
OLD_RESULTS: dict[Any, Callable[[Any], Any]] = {
    pb.Task: convert.to_compat_task,
    pb.StreamResponse: lambda event: convert.to_compat_stream_response(event).result,
    pb.TaskPushNotificationConfig: convert.to_compat_task_push_notification_config,
}


def data_part(value: Any) -> pb.Part:
    part = pb.Part(media_type="application/json")
    part.data.struct_value["json"] = jsontext.dumps(value)
    return part


def data_of(part: pb.Part) -> Any:
    return with_integers(jsontext.loads(part.data.struct_value.fields["json"].string_value))


def with_integers(value: Any) -> Any:
    """Turn whole floats in a JSON value into integers. A peer's protobuf has only floats, so it writes 7 as 7.0."""
    match value:
        case dict():
            return {name: with_integers(each) for name, each in value.items()}
        case list():
            return [with_integers(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def file_of(name: str, media_type: str, *, data: bytes, url: str = "") -> RemoteFile:
    return RemoteFile(name or file_name("file", media_type), media_type, data, url)


def text_part(text: str) -> pb.Part:
    return pb.Part(text=jsontext.well_formed(text))


def read(kind: Any, body: Any) -> Any:
    """Parse A2A 1.0 JSON into the protobuf type `kind`."""
    with _as_malformed():
        return parse_lenient(_wrapped(body), kind())


def read_params(method: Method, params: Any, version: Version) -> Any:
    if version is not Version.V0_3:
        return read(method.params, params)
    with _as_malformed():
        return method.from_old(method.old_request.model_validate({"id": 0, "params": _wrapped(params)}))


def version_of_event(body: Any) -> Version:
    """Infer an event's A2A version from its keys, since a push notification names no version."""
    return Version.V0_3 if isinstance(body, dict) and body.keys() & {"kind", "status", "parts"} else Version.V1_0


def read_event(body: Any, version: Version) -> pb.StreamResponse:
    """Parse a task, a message, or an update of a task."""
    with _as_malformed():
        if version is Version.V0_3:
            kind, field, from_old = OLD_EVENTS[body.get("kind", "message" if "parts" in body else "task")]
            return pb.StreamResponse(**{field: from_old(kind.model_validate(_wrapped(body)))})
    event: pb.StreamResponse = read(pb.StreamResponse, body)
    if not event.WhichOneof("payload"):
        raise Malformed("It has no task, message, statusUpdate or artifactUpdate.")
    return event


def read_task(body: Any, version: Version) -> pb.Task:
    return read_event(body if version is Version.V0_3 else {"task": body}, version).task


def write_params(method: Method, params: Any, version: Version) -> Any:
    return _written(method.to_old(params, 0).params) if version is Version.V0_3 else _written(params)


def write(result: Any, version: Version) -> Any:
    return _written(OLD_RESULTS[type(result)](result)) if version is Version.V0_3 else _written(result)


def _written(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return _unwrapped(value.model_dump(mode="json", by_alias=True, exclude_none=True))
    return _unwrapped(MessageToDict(value))


def _wrapped(value: Any, key: str = "") -> Any:
    """Prepare incoming JSON for the SDK: wrap each part's data as JSON text, and normalise timestamps and base64.

    Metadata is dropped, since nothing reads it from the SDK's types.
    """
    match value:
        case {"data": None} if key == "parts" and not any(map(value.get, ("text", "raw", "url", "file"))):
            return {**_wrapped(value), "data": {"json": "null"}}
        case dict():
            return {
                name: {"json": jsontext.dumps(each)} if (key, name) == ("parts", "data") else _wrapped(each, name)
                for name, each in value.items()
                if each is not None and name != "metadata" and name.isascii()
            }
        case list():
            return [_wrapped(each, key) for each in value]
        case str() if key == "timestamp":
            return _in_utc(value)
        case str() if key in ("raw", "bytes"):
            return _standard_base64(value)
    return jsontext.well_formed(value) if isinstance(value, str) else value


def _unwrapped(value: Any, key: str = "") -> Any:
    if isinstance(value, list):
        return [_unwrapped(each, key) for each in value]
    if not isinstance(value, dict):
        return value
    if key != "parts" or "data" not in value:
        return {name: _unwrapped(each, name) for name, each in value.items()}
    data = jsontext.loads(value["data"]["json"])
    if "kind" in value and not isinstance(data, dict):  # 0.3 takes only an object. This is the SDK's workaround.
        return {**value, "data": {"value": data}, "metadata": {"data_part_compat": True}}
    return {**value, "data": data}


def _in_utc(text: str) -> str | None:
    """Convert a timestamp to UTC, assuming UTC if it has no time zone, as with some agents.

    An unreadable timestamp gives None, since it is no reason to lose a result.
    """
    with suppress(ValueError, OverflowError):
        at = datetime.fromisoformat(text)
        return at.replace(tzinfo=at.tzinfo or UTC).astimezone(UTC).isoformat()
    return None


def _standard_base64(text: str) -> str:
    """Convert base64 to the standard padded form, or raise `Malformed`. The SDK would skip invalid characters."""
    text = "".join(text.split()).rstrip("=").replace("-", "+").replace("_", "/")
    if not BASE64.fullmatch(text) or len(text) % 4 == 1:
        raise Malformed("A file's bytes are not base64.")
    return text + "=" * (-len(text) % 4)


@contextmanager
def _as_malformed() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        raise Malformed(f"{'.'.join(map(str, first['loc']))}: {first['msg']}."[:300]) from None
    except KeyError as error:
        raise Malformed(f"It is of the unknown kind {str(error)[:80]}.") from None
    except (ParseError, ValueError, TypeError, AttributeError, OverflowError) as error:
        raise Malformed(str(error)[:300]) from None
