"""A file that comes with a prompt, or that a tool returns."""

import mimetypes
import re
from collections.abc import Sequence

from django.utils.http import parse_header_parameters

MAX_FILES = 10
MAX_BYTES = 10 * 2**20  # of one prompt's files together, or of one result's
MAX_NAME_CHARACTERS = 255
MEDIA_TYPE = re.compile(r"[\w.+-]{1,60}/[\w.+-]{1,120}", re.ASCII)
ANY_BYTES = "application/octet-stream"


class Attachment:
    """A named file with its bytes. Without a `media_type`, that is guessed from the name.

    It is no dataclass, since pydantic would then write its bytes into a tool's result.
    """

    def __init__(self, name: str, data: bytes, media_type: str = "") -> None:
        if not (isinstance(name, str) and name.strip() and len(name) <= MAX_NAME_CHARACTERS):
            raise ValueError(f"An attachment's name must be text of 1 to {MAX_NAME_CHARACTERS} characters.")
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(f"An attachment's data must be bytes, not {type(data).__name__}.")
        media_type, parameters = parse_header_parameters(media_type or mimetypes.guess_type(name)[0] or ANY_BYTES)
        if not MEDIA_TYPE.fullmatch(media_type):
            raise ValueError(f"An attachment's media_type must look like image/png, not {media_type[:80]!r}.")
        self.name, self.data, self.media_type = name, bytes(data), media_type
        self.charset = parameters.get("charset", "")

    def __repr__(self) -> str:
        return f"<Attachment {self.name!r}, {self.media_type}, {len(self.data):,} bytes>"


def lenient_attachment(name: str, data: bytes, media_type: str) -> Attachment:
    """Make an attachment of another program's file, as plain bytes if its media type is malformed."""
    try:
        return Attachment(name, data, media_type)
    except ValueError:
        return Attachment(name, data, ANY_BYTES)


def check_limits(attachments: Sequence[Attachment]) -> None:
    if len(attachments) > MAX_FILES:
        raise ValueError(f"There are {len(attachments):,} attachments. The limit is {MAX_FILES}.")
    if (size := sum(len(each.data) for each in attachments)) > MAX_BYTES:
        raise ValueError(f"The attachments have {size:,} bytes together. The limit is {MAX_BYTES:,}.")
