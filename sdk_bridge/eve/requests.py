"""Parsing the requests that an eve caller sends to a callee into typed values."""

from typing import Any
from urllib.parse import unquote

import httpx

from sdk_bridge.address_policy import AddressPolicy
from sdk_bridge.http import host_of
from sdk_bridge.jsontext import as_text
from sdk_bridge.remote import CallerMessage, RemoteMismatch, ReplyTo, Terms

from .callback import Dialect
from .facts import within

NAME = "eve"
UNVERSIONED = 1
MAX_PROTOCOL = 3
MISMATCH_CODE = "REMOTE_AGENT_PROTOCOL_MISMATCH"
CALLBACK_PATH = "/eve/v1/callback/"
CALLBACK_KEYS = ("callId", "subagentName", "token", "url")
MAX_FIELD_CHARACTERS = 2048


class InvalidRequest(ValueError):
    pass


def parse_terms(body: Any) -> Terms:
    version = within(body).get("protocolVersion")
    if version is None:
        flat = Dialect.TURN if within(body).get("mode") == "conversation" else Dialect.SESSION
        return Terms(NAME, UNVERSIONED, (Dialect.ENVELOPE, flat))
    if type(version) is int and UNVERSIONED <= version <= MAX_PROTOCOL:
        return Terms(NAME, version, (Dialect.TURN,))
    raise RemoteMismatch(
        f"This deployment speaks eve's remote protocols {UNVERSIONED} to {MAX_PROTOCOL}, "
        f"but the caller speaks {as_text(version)[:20]}."
    )


def parse_message(body: Any, policy: AddressPolicy) -> CallerMessage:
    """Parse a request that creates a session, or that sends it a follow-up message."""
    if not isinstance(body, dict):
        raise InvalidRequest("Expected a JSON object.")
    text, schema = body.get("message"), body.get("outputSchema")
    if isinstance(text, list) and all(within(part).get("type") == "text" for part in text):
        text = "\n".join(as_text(part.get("text")) for part in text)
    if not isinstance(text, str) or not text.strip():
        raise InvalidRequest("Expected 'message' to be text that is not empty.")
    if not isinstance(schema, dict | None):
        raise InvalidRequest("Expected 'outputSchema' to be a JSON object.")
    key = body.get("operationId") or body.get("idempotencyKey") or ""
    if not isinstance(key, str):
        raise InvalidRequest("Expected 'operationId' and 'idempotencyKey' to be strings.")
    reply_to = None if body.get("callback") is None else parse_callback_metadata(body["callback"], policy)
    return CallerMessage(text, key, schema or None, reply_to)


def parse_cancel(body: Any) -> str | None:
    """Return the id of the one turn that a cancel request names, or None if it is for all."""
    if not isinstance(body, dict):
        raise InvalidRequest("Expected a JSON object.")
    if not isinstance(turn_id := body.get("turnId"), str | None):
        raise InvalidRequest("Expected 'turnId' to be a string.")
    return turn_id


def parse_callback_metadata(value: Any, policy: AddressPolicy) -> ReplyTo:
    """Validate a request's `callback` by eve's rules, except that unknown keys are ignored: some releases send one."""
    if not isinstance(value, dict):
        raise InvalidRequest("Invalid callback metadata: callback: Expected an object.")
    problems = [(key, problem) for key in CALLBACK_KEYS if (problem := _field_problem(value.get(key)))]
    problems = problems or [("url", problem) for problem in _url_problems(value["url"], value["token"], policy)]
    if problems:
        reasons = "; ".join(f"callback.{key}: {problem}" for key, problem in problems)
        raise InvalidRequest(f"Invalid callback metadata: {reasons}")
    return ReplyTo(value["callId"], value["subagentName"], value["url"], value["token"])


def _field_problem(value: Any) -> str:
    if not isinstance(value, str):
        return "Invalid input: expected string"
    if not value:
        return "Too small: expected string to have >=1 characters"
    if len(value) > MAX_FIELD_CHARACTERS:
        return f"Too big: expected string to have <={MAX_FIELD_CHARACTERS} characters"
    return "" if value.isprintable() else "Invalid input: expected printable characters"


def _url_problems(text: str, token: str, policy: AddressPolicy) -> list[str]:
    if not (host := host_of(text)):
        return ["Callback url must be absolute."]
    problems = []
    _, marker, segment = httpx.URL(text).raw_path.decode().partition("?")[0].rpartition(CALLBACK_PATH)
    if not marker or "/" in segment or unquote(segment) != token:
        problems.append("Callback url token must match callback token.")
    if not policy.allows(host):
        problems.append("Callback url host must not be a private or reserved address.")
    return problems
