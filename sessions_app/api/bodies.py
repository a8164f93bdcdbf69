"""Reading a request's body within limits, and writing JSON back."""

import base64
import codecs
import gzip
import io
import json
import zlib
from collections.abc import Iterator
from typing import Any

from rest_framework.exceptions import APIException
from rest_framework.parsers import BaseParser
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request

from sdk_bridge import jsontext
from sessions_app.declarations.attachments import MAX_FILES
from sessions_app.text.file_text import WORKBOOK_SIGNATURES, text_of
from sessions_app.text.spreadsheets import Unreadable

MAX_BODY_BYTES = 4 * 2**20
MAX_PROMPT_BODY_BYTES = 15 * 2**20  # a prompt's attachments, in base64
CHARSETS = ("utf-8", "utf-16", "utf-32", "ascii", "iso8859", "cp125")  # some other codecs take quadratic time


class BadBody(APIException):
    status_code = 400
    default_detail = "Invalid JSON body."
    default_code = "invalid_json"

    def __init__(self, detail: str | None = None, code: str | None = None, *, hint: str = "") -> None:
        """Make the error. The `hint` says how to correct the request."""
        super().__init__(detail, code)
        self.hint = hint


class UnknownEncoding(BadBody):
    status_code = 415
    default_detail = "The Content-Encoding is not supported."
    default_code = "unsupported_encoding"


class TooLarge(BadBody):
    status_code = 413
    default_code = "too_large"

    def __init__(self, limit: int = MAX_BODY_BYTES, *, hint: str = "") -> None:
        super().__init__(f"The body is over the limit of {limit // 2**20} MiB ({limit:,} bytes).", hint=hint)


def read_body(request: Request, limit: int = MAX_BODY_BYTES) -> bytes:
    """Read and decompress a request's body. The limit applies both to the bytes sent and to what they inflate to."""
    body = _sent_bytes(request, limit)
    encoding = request.headers.get("Content-Encoding", "").strip().lower()
    if body and encoding not in ("", "identity") and len(body := _inflated(body, encoding, limit)) > limit:
        raise TooLarge(limit, hint="That is counted after inflating.")
    return body


def _inflated(body: bytes, encoding: str, limit: int) -> bytes:
    """Decompress a gzip or deflate body, and stop one byte past the limit."""
    try:
        if encoding in ("gzip", "x-gzip"):
            return gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)
        if encoding == "deflate":
            inflater = zlib.decompressobj()
            if len(start := inflater.decompress(body, limit + 1)) <= limit and not inflater.eof:
                raise EOFError("it ends early")
            return start
    except (OSError, EOFError, zlib.error) as error:
        raise BadBody(f"The body is not valid {encoding}.", hint=f"Inflating it failed: {error}.") from None
    raise UnknownEncoding(hint="Send gzip, deflate or no Content-Encoding.")


def _sent_bytes(request: Request, limit: int) -> bytes:
    """Read the raw body, within the limit.

    This bypasses DRF, whose stream is empty for a chunked body, and Django, which refuses a large one in HTML.
    """
    length = str(request.META.get("CONTENT_LENGTH") or "")
    if length.isdecimal() and int(length) > limit:
        raise TooLarge(limit)
    chunked = not length and request.META.get("wsgi.input_terminated")
    kept = vars(request._request)  # a view that meets a locked row is run again
    if "layover_body" not in kept:
        try:
            kept["layover_body"] = (request.META["wsgi.input"] if chunked else request._request).read(limit + 1)
        except OSError:
            kept["layover_body"] = None
    body: bytes | None = kept["layover_body"]
    if body is None:
        raise BadBody("The body was cut short.")
    if len(body) > limit:
        raise TooLarge(limit)
    return body


def is_charset(name: str) -> bool:
    return codecs.lookup(name).name.startswith(CHARSETS)


def charset_of(request: Request, body: bytes) -> str:
    """Return the declared charset, or else the Unicode encoding that the body's first bytes show: UTF-8 by default."""
    charset = request.encoding or json.detect_encoding(body)
    if not is_charset(charset):
        raise BadBody(f"The charset {charset[:40]} is not supported. Send UTF-8.")
    return charset


def decode(request: Request, body: bytes, expected: str = "JSON") -> str:
    charset = charset_of(request, body)
    try:
        return body.decode(charset).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        hint = f"Byte {error.start + 1:,} is wrong. Send UTF-8, or name the charset or the Content-Encoding."
        raise BadBody(f"Invalid {expected} body: it is not {charset[:40]} text.", hint=hint) from None


def read_text(request: Request, limit: int = MAX_BODY_BYTES) -> str:
    return decode(request, read_body(request, limit))


def file_as_text(content: bytes, workbooks: Iterator[int]) -> str:
    """Return the text of a file in a form, or a note of why it has none. `workbooks` counts those of the form."""
    try:
        if not content.startswith(WORKBOOK_SIGNATURES):
            return text_of(content).sections[""]
        if next(workbooks) >= MAX_FILES:
            raise Unreadable(f"only the first {MAX_FILES} spreadsheets and archives of a form are opened")
        return text_of(content).within(MAX_BODY_BYTES // MAX_FILES)[0]
    except Unreadable as why:
        return f"[A file of {len(content):,} bytes is left out here, since {why}.]"


def from_base64(text: str) -> bytes:
    """Decode base64, or raise `ValueError`. White space is ignored, since the command `base64` breaks lines."""
    return base64.b64decode("".join(text.split()), validate=True)


def parse(text: str, *, nan_as_text: bool = False, unique_keys: bool = False) -> Any:
    try:
        return jsontext.loads_bounded(text, nan_as_text=nan_as_text, unique_keys=unique_keys)
    except jsontext.TooDeep as error:
        raise BadBody(str(error), "too_deep") from None
    except ValueError as error:
        raise BadBody(hint=f"{error}.") from None


class Unread(BaseParser):
    """A parser that leaves the body for the view to read. DRF's CSRF check asks for the parsed body."""

    media_type = "*/*"

    def parse(self, stream: Any, media_type: str | None = None, parser_context: Any = None) -> dict[str, Any]:
        return {}


class ExactJSONRenderer(BaseRenderer):
    media_type = "application/json"
    format = "json"
    charset = None

    def render(self, data: Any, accepted_media_type: str | None = None, renderer_context: Any = None) -> bytes:
        return jsontext.dumps(data).encode()
