"""The errors of model providers, classified by cause and by whether a retry can help."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from sdk_bridge import jsontext
from sdk_bridge.error_codes import CodedError, fingerprint, join_code, name_in

SHOWN_CHARACTERS = 1000
TOO_LONG = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) is too long|request[ _]too[ _]large|input token count"
    r"|maximum prompt length|reduce the length|exceed\w* .{0,20}token limit|input[ _]too[ _](large|long)",
    re.IGNORECASE,
)
NO_QUOTA = re.compile(r"insufficient[ _](quota|balance|credits)|credit balance|billing_hard_limit", re.IGNORECASE)
NO_PICTURES = re.compile("image input", re.IGNORECASE)  # llama.cpp and Ollama say so with a 500, OpenRouter with a 404
FILTERED = re.compile("content_filter|content_policy|bio_policy|policy_violation|invalid_prompt")
# An error inside a stream has no HTTP status. These are the makers' codes and types, by the status that they stand for.
NAMES_BY_STATUS = {
    400: (
        "bio_policy data_residency_mismatch empty_image_file failed_to_download_image image_content_policy_violation "
        "image_file_not_found image_file_too_large image_parse_error image_too_large image_too_small "
        "invalid_base64_image invalid_image invalid_image_format invalid_image_mode invalid_image_url invalid_prompt "
        "invalid_request_error memory_path_conflict_error memory_precondition_failed_error "
        "misalignment_policy_violation unsupported_image_media_type invalid_argument failed_precondition"
    ),
    401: "authentication_error invalid_api_key unauthenticated",
    402: "billing_error",
    403: "permission_error permission_denied",
    404: "not_found_error model_not_found not_found",
    409: "conflict_error",
    429: "rate_limit_error rate_limit_exceeded resource_exhausted slow_down too_many_requests",
    500: "api_error internal overloaded_error server_error server_is_overloaded unavailable",
    504: "timeout_error vector_store_timeout deadline_exceeded",
}
STATUSES = {name: status for status, names in NAMES_BY_STATUS.items() for name in names.split()}
# Other errors in a stream are permanent if they match this. The rest count as transient faults of the server.
PERMANENT = re.compile("invalid|unsupported|authentication|permission|not_found|policy|content_filter|too_large")


class ProviderError(CodedError):
    """A provider gave no usable reply. Unless a subclass says otherwise, the same request would fail again.

    `what` says what the provider did, as in "answered HTTP 400: ...".
    """

    def __init__(self, what: str, remedy: str = "", *, code: str = "") -> None:
        self.what, self.remedy, self.code = what, remedy, code
        self.status = 0
        self.host = ""
        self.param = ""  # the part of the request that the provider blames, where its message need not say so
        self.text = ""  # what the model had written by then

    def __str__(self) -> str:
        return f"The provider {self.host} {self.what.rstrip('. ')}. {self.remedy}".strip()

    @property
    def error_code(self) -> str:
        return join_code("provider", self.host, self.status, self.code or fingerprint(self.what))


class BadRequest(ProviderError):
    """The provider objects to something in the request's body."""


class Filtered(BadRequest):
    """The provider's content filter objects to something in the conversation."""


class Unauthorised(ProviderError):
    """The provider rejects the API key."""


class NoSuchAddress(ProviderError):
    """The request's URL serves no such model, or no model at all."""


class ContextOverflow(ProviderError):
    """The request does not fit the model's context."""


class Silence(ProviderError):
    """The provider took the request, and then sent nothing for too long."""

    def __str__(self) -> str:
        return f"The model {self.what}."


class Outage(ProviderError):
    """A transient failure: the same request may succeed later."""

    def __init__(self, what: str, retry_after: float = 0) -> None:
        super().__init__(what)
        self.retry_after = retry_after


def http_error(status: int, headers: Mapping[str, str], body: str) -> ProviderError:
    error = _classified(status, headers, body)
    error.param = str(_fields(body).get("param") or "")[:SHOWN_CHARACTERS]
    if not error.code:
        error.status = status
        error.code = _providers_code(error, body)
    return error


def _providers_code(error: ProviderError, body: str) -> str:
    """Return the provider's own code for its error, or "" if only the message identifies the cause.

    Anthropic's `type` is the same for everything that can be wrong with a request, and so is Gemini's `status`.
    """
    fields = _fields(body)
    kind, code = name_in(fields.get("type")) or name_in(fields.get("status")), name_in(fields.get("code"))
    if code not in ("", kind, str(error.status)):
        return code
    return (kind or "outage") if isinstance(error, Outage) else ""


def _classified(status: int, headers: Mapping[str, str], body: str) -> ProviderError:
    what = f"answered HTTP {status}: {_message(body)}".removesuffix(": ")
    if status == 402 or NO_QUOTA.search(body):
        return ProviderError(what, "Add credit or quota to the account of its Provider's `api_key`.", code="no_quota")
    # "Request too large" with a 429 means that this one request is over the limit for a whole minute.
    if status == 413 or (status == 429 and "request too large" in body.lower()):
        return ContextOverflow(what, code="too_long")
    if status != 429 and TOO_LONG.search(body):
        return ContextOverflow(what, code="too_long")
    if status in (404, 500, 501) and NO_PICTURES.search(body):
        return BadRequest(what)
    is_rate_limit = status == 429 or STATUSES.get(name_in(_fields(body).get("code"))) == 429
    is_transient = is_rate_limit or status in (408, 409) or status >= 500
    if {"true": True, "false": False}.get(headers.get("x-should-retry", ""), is_transient):
        return Outage(what, _retry_after(headers))
    if is_transient:
        return ProviderError(what, "It says that the same request would fail again.")
    if status in (401, 403):
        return Unauthorised(what, "Check its Provider's `api_key` and `headers`, and that the key may use this model.")
    if status < 400 or status in (404, 405):
        what += f" (it points to {headers['location'][:SHOWN_CHARACTERS]})" if "location" in headers else ""
        return NoSuchAddress(what, "Check its `model`, and its Provider's `base_url`, `type` and `wire_api`.")
    if FILTERED.search(body):
        return Filtered(what, "Its content filter refused the conversation.")
    return BadRequest(
        what,
        "Check its `model` and its tools. Its Provider's `body` can set or remove a field, "
        "and a lower `max_prompt_tokens` shortens the request.",
    )


def stream_error(error: Any) -> ProviderError:
    """Classify an error that came after the HTTP status 200."""
    found = http_error(_status_of(error if isinstance(error, dict) else {}), {}, jsontext.dumps(error))
    found.what = f"broke off its reply: {_message(jsontext.dumps(error))}"
    return found


def _status_of(fields: dict[str, Any]) -> int:
    """Return the HTTP status that an error stands for. Its code says more than its type, and so comes first."""
    for name in (str(fields.get(field)).lower() for field in ("code", "type", "status")):
        if re.fullmatch("[45][0-9][0-9]", name):
            return int(name)
        if status := STATUSES.get(name, 400 if PERMANENT.search(name) else 0):
            return status
    return 500


def _fields(body: str) -> dict[str, Any]:
    return found if isinstance(found := _unwrapped(body, "error"), dict) else {}


def _message(body: str) -> str:
    """Return the provider's error message: the `message` in its JSON, however it is nested, or the whole body."""
    message = jsontext.as_text(_unwrapped(body, "error", "message"))
    match _fields(body):
        case {"metadata": {"raw": str(upstream)}}:  # OpenRouter's own message says only that there was an error
            message += f": {jsontext.as_text(_unwrapped(upstream, 'error', 'message'))}"
    return " ".join(message.split())[:SHOWN_CHARACTERS]


def _unwrapped(body: str, *names: str) -> Any:
    """Parse a body, and descend through each of these keys that it has. A body that is not JSON is returned as is."""
    found: Any = body
    with suppress(ValueError):
        found = jsontext.loads_bounded(body)
    if isinstance(found, list) and found:
        found = found[0]
    for name in names:
        if isinstance(found, dict):
            found = found.get(name) or found
    return found


def _retry_after(headers: Mapping[str, str]) -> float:
    value, seconds = headers.get("retry-after", ""), 0.0
    with suppress(ValueError, TypeError, OverflowError):
        seconds = (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds()
    with suppress(ValueError):
        seconds = float(value)
    with suppress(ValueError):
        seconds = float(headers.get("retry-after-ms", "")) / 1000
    return max(seconds, 0) if math.isfinite(seconds) else 0
