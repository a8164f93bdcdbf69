"""Parsing and validating an A2A caller's JSON-RPC requests, and building the responses. No I/O.

Every validation error is an `A2AError` of the SDK.
"""

import re
from dataclasses import dataclass
from typing import Any
from uuid import NAMESPACE_URL, uuid5

import httpx
from a2a import types as pb
from a2a.utils import errors
from a2a.utils.error_handlers import build_error_details
from a2a.utils.proto_utils import validate_proto_required_fields

from sdk_bridge import jsontext
from sdk_bridge.address_policy import AddressPolicy
from sdk_bridge.http import host_of
from sdk_bridge.remote import RemoteFile
from sdk_bridge.reports import Subscriber

from . import wire
from .versions import HEADER, SPOKEN, Version

MAX_ID_CHARACTERS = 255
MAX_URL_CHARACTERS = 2000
HEADER_VALUE = re.compile(r"[ -~]{0,8000}")
SCHEME = re.compile(r"[\w.+-]{0,64}", re.ASCII)
ACCESS_ERROR = -32000  # A2A leaves this code to each server


@dataclass(frozen=True)
class Request:
    method: wire.Method
    version: Version
    params: Any  # an instance of `method.params`
    metadata: dict[str, Any]  # the metadata of the request's message


def id_of(body: Any) -> Any:
    found = jsontext.value_at(body, "id")
    return found if type(found) in (str, int, float) else None


def parse_request(body: Any, version_name: str) -> Request:
    if not (isinstance(body, dict) and body.get("jsonrpc") == "2.0" and isinstance(body.get("method"), str)):
        raise errors.InvalidRequestError('The body must be one object with "jsonrpc": "2.0", an id and a method.')
    if id_of(body) is None:
        raise errors.InvalidRequestError("A request must have an id, which is a string or a number.")
    if not (version := Version.named(version_name)):
        raise errors.VersionNotSupportedError(f"This agent speaks A2A {SPOKEN}, and not {version_name[:20]!r}.")
    method, given = _method(body["method"], version), {} if body.get("params") is None else body["params"]
    if not isinstance(given, dict):
        raise errors.InvalidParamsError("params must be an object.")
    try:
        params = wire.read_params(method, given, version)
    except wire.Malformed as error:
        raise errors.InvalidParamsError(str(error)) from None
    if not (method is wire.GET_CONFIG and version is Version.V0_3):  # in 0.3, the configuration's id is optional
        _check_required(params)
    if method is wire.LIST:
        _check_filters(params, given)
    metadata = jsontext.value_at(given, "message", "metadata")
    return Request(method, version, params, wire.with_integers(metadata) if isinstance(metadata, dict) else {})


def contents_of(message: pb.Message) -> tuple[str, list[RemoteFile]]:
    """Return a message's text, with data parts written as JSON, and its files."""
    if message.role != pb.Role.ROLE_USER:
        raise errors.InvalidParamsError("message.role: A message to an agent has the user's role.")
    check_id("message.messageId", message.message_id)
    check_id("message.contextId", message.context_id)
    texts, files = [], []
    for number, part in enumerate(message.parts):
        match part.WhichOneof("content"):
            case "text":
                texts.append(part.text)
            case "data":
                texts.append(jsontext.dumps(wire.data_of(part)))
            case "raw":
                files.append(wire.file_of(part.filename, part.media_type, data=part.raw))
            case "url":
                problem = "This agent fetches no URL. Send the file's bytes."
                raise errors.ContentTypeNotSupportedError(f"message.parts[{number}]: {problem}")
            case _:
                raise errors.InvalidParamsError(f"message.parts[{number}]: It has no text, data or file.")
    return "\n".join(texts), files


def subscriber_of(config: pb.TaskPushNotificationConfig, version: Version, policy: AddressPolicy) -> Subscriber:
    check_id("The push configuration's id", config.id)
    url, scheme = config.url, config.authentication.scheme
    token, credentials = config.token.strip(), config.authentication.credentials.strip()
    if len(url) > MAX_URL_CHARACTERS or not (host := host_of(url)) or httpx.URL(url).userinfo:
        problem = f"url must be an http or https URL of at most {MAX_URL_CHARACTERS:,} characters, with no password"
    elif not policy.allows(host):
        problem = "url must not be a private or reserved address"
    elif not (HEADER_VALUE.fullmatch(token) and HEADER_VALUE.fullmatch(credentials) and SCHEME.fullmatch(scheme)):
        problem = "token and credentials must be one line of ASCII, and its scheme one word"
    else:
        name = config.id or str(uuid5(NAMESPACE_URL, url))  # so that a repeated request adds no duplicate
        return Subscriber(name, version.dialect, url, token, scheme, credentials)
    raise errors.InvalidParamsError(f"The push configuration's {problem}.")


def history_length(params: Any, default: int | None = None) -> int | None:
    """Return how many messages of history a request asks for, or `default`. None means all of them."""
    if params.history_length < 0:
        raise errors.InvalidParamsError("historyLength must not be negative.")
    return int(params.history_length) if params.HasField("history_length") else default


def check_id(field: str, value: str) -> None:
    if len(value) > MAX_ID_CHARACTERS or not value.isprintable():
        raise errors.InvalidParamsError(f"{field} must be at most {MAX_ID_CHARACTERS} printable characters.")


def result_body(request_id: Any, result: Any) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def error_body(request_id: Any, error: errors.A2AError) -> dict[str, Any]:
    code = errors.JSON_RPC_ERROR_CODE_MAP.get(type(error), ACCESS_ERROR)
    fields: dict[str, Any] = {"code": code, "message": error.message, "data": build_error_details(error)}
    if code == ACCESS_ERROR:
        fields["data"][0]["reason"] = "ACCESS_DENIED"
    return {"jsonrpc": "2.0", "id": request_id, "error": fields}


def _method(name: str, version: Version) -> wire.Method:
    methods = {each.name_in(version): each for each in wire.METHODS if each.name_in(version)}
    if name in methods:
        return methods[name]
    if name and (other := [each for each in Version if any(one.name_in(each) == name for one in wire.METHODS)]):
        problem = f"{name} is a method of A2A {other[0].text}, and this request is of {version.text}."
        raise errors.VersionNotSupportedError(f"{problem} Send the header `{HEADER}: {other[0].text}`.")
    raise errors.MethodNotFoundError(f"There is no method {name[:80]!r}. The methods are: {', '.join(methods)}.")


def _check_filters(params: pb.ListTasksRequest, given: dict[str, Any]) -> None:
    """Reject an unknown `status` filter. Ignoring it would list more tasks than were asked for."""
    if not params.status and given.get("status") not in (None, 0, "TASK_STATE_UNSPECIFIED"):
        raise errors.InvalidParamsError(f"status must be one of {', '.join(pb.TaskState.keys()[1:])}.")


def _check_required(params: Any) -> None:
    try:
        validate_proto_required_fields(params)
    except errors.InvalidParamsError as error:
        missing = (error.data or {})["errors"][:10]
        message = " ".join(f"{each['field']}: {each['message']}" for each in missing)
        raise errors.InvalidParamsError(message, {"errors": missing}) from None
