"""Message framing for JSON-RPC: each JSON message follows a Content-Length header."""

import json
from typing import IO, Any

from sdk_bridge.jsontext import well_formed

Message = dict[str, Any]

MAX_MESSAGE_BYTES = 256 * 2**20
MAX_HEADER_BYTES = 4096


def frame(message: Message) -> bytes:
    # The runtime never answers a request that holds a lone surrogate.
    body = well_formed(json.dumps(message, ensure_ascii=False)).encode()
    return b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


def read_message(stream: IO[bytes]) -> Message | None:
    """Read the next message, or return None once the stream has ended. Raises `ValueError` on a broken frame."""
    length = None
    while line := stream.readline(MAX_HEADER_BYTES):
        name, _, value = line.partition(b":")
        if name.strip().lower() == b"content-length":
            length = int(value)
        elif length is not None and not line.strip():
            return _read_body(stream, length)
    return None


def _read_body(stream: IO[bytes], length: int) -> Message | None:
    if not 0 <= length <= MAX_MESSAGE_BYTES:
        raise ValueError(f"a message of {length} bytes is outside the limit of {MAX_MESSAGE_BYTES}")
    body = stream.read(length)
    if len(body) < length:
        return None
    message = json.loads(body)
    if not isinstance(message, dict):
        raise ValueError("a message is not a JSON object")
    return message
