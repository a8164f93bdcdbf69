"""Reading a request's JSON within limits, and writing JSON back."""

import codecs
from typing import Any

from rest_framework.exceptions import APIException
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request

from sdk_bridge import jsontext

MAX_BODY_BYTES = 4 * 2**20
CHARSETS = ("utf-8", "utf-16", "utf-32", "ascii", "iso8859", "cp125")  # some other codecs take quadratic time


class BadBody(APIException):
    status_code = 400
    default_detail = "Invalid JSON body."
    default_code = "invalid_json"


class TooLarge(BadBody):
    status_code = 413
    default_detail = f"The body is over the limit of 4 MiB ({MAX_BODY_BYTES:,} bytes)."
    default_code = "too_large"


def read_body(request: Request) -> bytes:
    """DRF's own stream is empty for a chunked body, and Django answers a large one in HTML."""
    length = str(request.META.get("CONTENT_LENGTH") or "")
    if length.isdecimal() and int(length) > MAX_BODY_BYTES:
        raise TooLarge
    chunked = not length and request.META.get("wsgi.input_terminated")
    try:
        body: bytes = (request.META["wsgi.input"] if chunked else request._request).read(MAX_BODY_BYTES + 1)
    except OSError:
        raise BadBody("The body was cut short.") from None
    if len(body) > MAX_BODY_BYTES:
        raise TooLarge
    return body


def decode(request: Request, body: bytes) -> str:
    charset = request.encoding or "utf-8"
    if not codecs.lookup(charset).name.startswith(CHARSETS):
        raise BadBody(f"The charset {charset[:40]} is not supported. Send UTF-8.")
    try:
        return body.decode(charset)
    except ValueError:
        raise BadBody(f"Invalid JSON body: it is not {charset[:40]} text.") from None


def parse(text: str) -> Any:
    try:
        return jsontext.loads_bounded(text)
    except jsontext.TooDeep as error:
        raise BadBody(str(error), "too_deep") from None
    except ValueError:
        raise BadBody from None


class ExactJSONRenderer(BaseRenderer):
    media_type = "application/json"
    format = "json"
    charset = None

    def render(self, data: Any, accepted_media_type: str | None = None, renderer_context: Any = None) -> bytes:
        return jsontext.dumps(data).encode()
