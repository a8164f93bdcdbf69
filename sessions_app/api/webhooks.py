"""Parsing what a webhook posts to `/result` or `/failure` into one JSON value. It may be JSON, a form or text."""

import email.errors
import email.parser
import email.policy
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from typing import Any
from urllib.parse import parse_qsl

from django.utils.http import parse_header_parameters
from rest_framework.request import Request

from sdk_bridge import jsontext

from . import bodies
from .bodies import BadBody

FORM = "application/x-www-form-urlencoded"  # also what `curl -d` says, whatever it sends
MULTIPART = "multipart/form-data"
MAX_FIELDS = 1000
STARTS_AS_JSON = re.compile(r'\s*([{"]|\[\s*([\[{"\]]|-?[\d.]+\s*,|$))')  # unlike "[INFO]" or "[12:00]"
ENCODED_FIELD = re.compile(r'[\w.\[\]%+*~-]+=[^\s={}"]*')
NO_FORM = re.compile(r"[^&=]*=|[^&=+]*\+[^&=]*=[^&]*")  # a lone field with no value, as base64 is, or a sum: a+b=c


class TooManyFields(BadBody):
    def __init__(self) -> None:
        super().__init__(f"The form has more than the limit of {MAX_FIELDS:,} fields.", hint="Send them as JSON.")


def webhook_value(request: Request, body: bytes) -> Any:
    """Parse the body by its content type. If the body is empty, parse the query string instead."""
    media_type = request.content_type.partition(";")[0].strip().lower()
    if media_type == MULTIPART and "boundary=" in request.content_type.lower() and body:
        return _form_value(_parts(request.content_type, body))
    is_json = media_type.endswith(("/json", "+json"))
    text = bodies.decode(request, body, "JSON" if is_json else "text")
    if not text.strip():
        return _unlabelled(query, "utf-8") if (query := request.META.get("QUERY_STRING")) else None
    if is_json:
        return _json(text)
    if media_type in (FORM, ""):
        return _unlabelled(text, bodies.charset_of(request, body))
    with suppress(BadBody):
        if isinstance(value := bodies.parse(text), dict | list | str):  # `fetch` calls any string text/plain
            return value
    return _text(text)


def _unlabelled(text: str, charset: str) -> Any:
    """Parse text with no reliable content type as JSON, as a form or as plain text.

    Whatever would lose something as a number or as a form stays text.
    """
    if STARTS_AS_JSON.match(text):  # so that a broken object never passes for text
        return _json(text)
    with suppress(BadBody):
        if isinstance(value := bodies.parse(text), list) or jsontext.dumps(value) == text.strip():
            return value
    encoded = text.rstrip("&\r\n")
    if NO_FORM.fullmatch(encoded) or not all(ENCODED_FIELD.fullmatch(field) for field in encoded.split("&")):
        return _text(text)
    try:
        fields = parse_qsl(text.rstrip("\r\n"), True, encoding=charset, errors="strict", max_num_fields=MAX_FIELDS)
    except UnicodeDecodeError:
        raise BadBody(f"The form is not {charset[:40]} text.", hint="Name its charset in the Content-Type.") from None
    except ValueError:
        raise TooManyFields from None
    return _form_value(fields)


def _json(text: str) -> Any:
    try:
        return bodies.parse(text, nan_as_text=True)
    except BadBody as error:
        error.hint = f"{error.hint} For plain text, send Content-Type: text/plain." if error.hint else ""
        raise


def _text(text: str) -> str:
    return re.sub("\r\n?", "\n", text)


def _form_value(fields: Iterable[tuple[str, str]]) -> Any:
    """Turn a form's fields into a dict, in which a repeated field is a list.

    A lone field `payload` that holds JSON, as GitHub and Slack send, gives that JSON instead.
    """
    form = defaultdict(list)
    for name, value in fields:
        form[name].append(_text(value))
    match list(form.items()):
        case [("payload", [payload])] if STARTS_AS_JSON.match(payload):
            return bodies.parse(payload, nan_as_text=True)
    return {name: values if values[1:] else values[0] for name, values in form.items()}


def _parts(content_type: str, body: bytes) -> list[tuple[str, str]]:
    """Split a multipart body into the name and the text of each part.

    Django's own parser would drop large files, and replace the bytes that it cannot decode.
    """
    if body.count(b"\n--") > MAX_FIELDS:
        raise TooManyFields
    head = f"Content-Type: {content_type}\r\n\r\n".encode(errors="replace")
    try:
        message = email.parser.BytesParser(policy=email.policy.compat32.clone(raise_on_defect=True)).parsebytes(
            head + body
        )
        workbooks = count()
        return [_field(part, workbooks) for part in message.get_payload()]
    except (email.errors.MessageDefect, RecursionError) as defect:
        raise BadBody("The multipart body is malformed.", hint=str(type(defect).__doc__)) from None


def _field(part: Any, workbooks: Iterator[int]) -> tuple[str, str]:
    """Return the name and the text of one part.

    The name is read from the raw header: browsers send it as UTF-8, which the email parser replaces.
    """
    disposition = next((value for name, value in part.raw_items() if name.lower() == "content-disposition"), "")
    try:
        name = parse_header_parameters(disposition.encode("ascii", "surrogateescape").decode())[1]["name"]
    except (ValueError, LookupError):
        raise BadBody("The multipart body is malformed.", hint="Each part needs a `name`, in UTF-8.") from None
    content = part.get_payload(decode=True) or b""
    with suppress(ValueError, LookupError):
        if (charset := part.get_content_charset()) and bodies.is_charset(charset):
            return name, content.decode(charset)
    return name, bodies.file_as_text(content, workbooks)
