"""The limits on what callers give to the verbs."""

import hashlib
from typing import Any

from sdk_bridge import jsontext

from .errors import InvalidInput

MAX_PROMPT_CHARACTERS = 200_000
MAX_METADATA_CHARACTERS = 16_000
MAX_REASON_CHARACTERS = 4000
MAX_KEY_CHARACTERS = 255


def check_prompt(prompt: str) -> None:
    if not isinstance(prompt, str) or not prompt.strip():
        raise InvalidInput("A prompt must be text that is not empty.")
    check_length("prompt", prompt, MAX_PROMPT_CHARACTERS)


def check_key(key: str) -> None:
    if not isinstance(key, str) or not key.isprintable():
        raise InvalidInput("An idempotency key must be printable text.")
    check_length("idempotency key", key, MAX_KEY_CHARACTERS)


def key_of(identity: str, key: str) -> str:
    """An idempotency key that is one sender's alone: two may well choose the same."""
    return hashlib.sha256(ascii((identity, key)).encode()).hexdigest() if key else ""


def check_length(what: str, text: str, limit: int) -> None:
    if len(text) > limit:
        raise InvalidInput(f"The {what} has {len(text):,} characters. The limit is {limit:,}.")


def json_value(what: str, value: Any) -> Any:
    try:
        return jsontext.loads_bounded(jsontext.dumps(value))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"The {what} is not JSON: {error}") from None


def metadata(value: Any) -> Any:
    if not isinstance(value, dict | None):
        raise InvalidInput("The metadata must be a JSON object.")
    value = json_value("metadata", value or {})
    check_length("metadata", jsontext.dumps(value), MAX_METADATA_CHARACTERS)
    return value
