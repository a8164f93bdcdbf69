"""The limits on what callers give to the verbs."""

import hashlib
import json
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for

from sdk_bridge import jsontext
from sessions_app.declarations import waits
from sessions_app.declarations.attachments import Attachment, check_limits
from sessions_app.declarations.json_values import to_json_value
from sessions_app.redaction import without_secrets

from .errors import InvalidInput

MAX_PROMPT_CHARACTERS = 200_000
MAX_METADATA_CHARACTERS = 16_000
MAX_METADATA_FILTERS = 10
MAX_REASON_CHARACTERS = 4000
MAX_KEY_CHARACTERS = 255
MAX_SCHEMA_CHARACTERS = 64_000
MAX_EVENT_CHARACTERS = 4 * 2**20
MAX_DEPTH = 4  # of child sessions, in levels below the session at the top


def check_prompt(prompt: str, attachments: object = ()) -> None:
    if not isinstance(prompt, str) or not (prompt.strip() or attachments):
        raise InvalidInput("A prompt must be text that is not empty.")
    check_length("prompt", prompt, MAX_PROMPT_CHARACTERS)


def check_answer(answer: object) -> None:
    if not isinstance(answer, str) or not answer.strip():
        raise InvalidInput("An answer must be text that is not empty.")
    check_length("answer", answer, MAX_PROMPT_CHARACTERS)


def attachments(value: Any) -> list[Attachment]:
    if not isinstance(value, list | tuple) or not all(isinstance(each, Attachment) for each in value):
        raise InvalidInput("The attachments must be a list of Attachment(name, data, media_type).")
    try:
        check_limits(value)
    except ValueError as error:
        raise InvalidInput(str(error)) from None
    return list(value)


def owner_id(owner: Any) -> Any:
    """Return the primary key of a user who is given as an instance or by id."""
    users = get_user_model()
    key = owner.pk if isinstance(owner, users) else owner
    with suppress(ValidationError):
        if type(key) in (str, int, UUID) and str(key).isprintable():
            return users._meta.pk.to_python(key)
    raise InvalidInput(f"The owner must be a saved {users.__name__}, or the id of one, not {str(owner)[:80]!r}.")


def existing_owner_id(owner: Any) -> Any:
    if not get_user_model()._default_manager.filter(pk=(key := owner_id(owner))).exists():
        raise InvalidInput(f"The owner must be a user, and none has the id {str(key)[:80]!r}.")
    return key


def check_key(key: str) -> None:
    if not isinstance(key, str) or not key.isprintable():
        raise InvalidInput("An idempotency key must be printable text.")
    check_length("idempotency key", key, MAX_KEY_CHARACTERS)


def event_key(key: str) -> str:
    try:
        key = waits.event_key(key)
    except ValueError as error:
        raise InvalidInput(str(error)) from None
    if without_secrets(key) != key:
        raise InvalidInput("An event's key is shown in the console, so it must hold no API key or callback token.")
    return key


def event_id(value: object) -> str:
    text = "" if value is None else str(value)
    if not isinstance(value, str | int | UUID | None) or not text.isprintable():
        raise InvalidInput("An event_id must be printable text, a whole number or a UUID.")
    check_length("event_id", text, MAX_KEY_CHARACTERS)
    return text


def senders_key(identity: str, key: str) -> str:
    """Hash an idempotency key together with its sender, since two senders may choose the same key."""
    return hashlib.sha256(ascii((identity, key)).encode()).hexdigest() if key else ""


def owners_key(owner_id: object, key: str) -> str:
    return senders_key(f"owner:{owner_id}", key)


def check_schema(schema: Any, what: str = "outputSchema") -> None:
    if schema is None:
        return
    text = jsontext.dumps(schema)
    check_length(what, text, MAX_SCHEMA_CHARACTERS)
    try:
        validator_for(schema, Draft202012Validator).check_schema(json.loads(text))
    except (SchemaError, RecursionError, OverflowError, TypeError, ValueError, AttributeError) as error:
        raise InvalidInput(f"The {what} is no JSON Schema: {str(error).splitlines()[0][:300]}") from None


def check_length(what: str, text: str, limit: int) -> None:
    if len(text) > limit:
        raise InvalidInput(f"The {what} has {len(text):,} characters. The limit is {limit:,}.")


def json_value(what: str, value: Any) -> Any:
    try:
        return jsontext.loads_bounded(jsontext.dumps_strictly(value, to_json_value))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"The {what} is not JSON: {error}") from None


def metadata(value: Any) -> Any:
    if not isinstance(value, dict | None):
        raise InvalidInput("The metadata must be a JSON object.")
    value = json_value("metadata", value or {})
    check_length("metadata", jsontext.dumps(value), MAX_METADATA_CHARACTERS)
    return value
