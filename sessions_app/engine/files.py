"""Storing attachments, and what a model reads of them."""

import base64
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from sdk_bridge import jsontext
from sdk_bridge.providers.files import mark
from sdk_bridge.providers.history import PDF, File
from sdk_bridge.providers.window import cut, fair_share
from sessions_app.attachments import Attachment
from sessions_app.conf import options
from sessions_app.models import Call, StoredAttachment, Turn
from sessions_app.models.compiled import Compiled
from sessions_app.models.fields import printable
from sessions_app.redaction import without_secrets

TEXT = "text"
# Providers refuse a file whose bytes are not of its stated type, so the bytes decide.
SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    PDF: re.compile(rb"%PDF-"),
}
MOST_SENT, MOST_BYTES_SENT = 20, 15 * 2**20  # in one request to a model
IN_RESULT = re.compile(r'"attachment": ?"([0-9a-f-]{36})"')
OF_PROMPT = Compiled(lambda turn: StoredAttachment.objects.filter(turn=turn))


def new_row(attachment: Attachment, number: int, **place: Any) -> StoredAttachment:
    """It is not saved."""
    content, form = attachment.data, form_of(attachment.data)
    if form == TEXT:
        content = without_secrets(content.decode()).encode()
    name = printable(without_secrets(attachment.name))
    fields = {"name": name, "media_type": attachment.media_type, "form": form, "size": len(content)}
    return StoredAttachment(number=number, content=content, **fields, **place)


def add_to_prompt(turn: Turn, attachments: Sequence[Attachment]) -> None:
    place = {"session_id": turn.session_id, "turn": turn}
    StoredAttachment.objects.bulk_create(new_row(each, number, **place) for number, each in enumerate(attachments))


def in_result(file: StoredAttachment) -> dict[str, Any]:
    """What stands in the file's place in its call's output."""
    return {"attachment": str(file.id), "name": file.name, "media_type": file.media_type, "size": file.size}


def of_result(call: Call, text: str) -> list[StoredAttachment]:
    """Those that the result names. Another run of its handler may have stored others."""
    ids = set(IN_RESULT.findall(text))
    return [file for file in call.attachments.all() if str(file.id) in ids] if ids else []


def words_for(files: Iterable[StoredAttachment]) -> str:
    """To follow a prompt or a result. Texts are given in full or cut, and pictures and PDFs by a mark."""
    files = list(files)
    limit = fair_share([file.size for file in files if file.form == TEXT], options().MAX_RESULT_BYTES)
    return "".join(f"\n\n{_words(file, limit)}" for file in files)


def load_for_model(session_id: UUID, ids: list[str]) -> dict[str, File | None]:
    """The first ids get the room."""
    rows = StoredAttachment.objects.filter(session=session_id, form__in=SIGNATURES).in_bulk(
        [UUID(each) for each in ids]
    )
    found, room = [rows[UUID(each)] for each in ids if UUID(each) in rows], MOST_BYTES_SENT
    sent = [file.pk for file in found[:MOST_SENT] if (room := room - file.size) >= 0]
    contents = dict(StoredAttachment.objects.filter(pk__in=sent).values_list("pk", "content"))
    return {
        file.id.hex: File(file.form, base64.b64encode(contents[file.pk]).decode(), file.name)
        if file.pk in sent
        else None
        for file in found
    }


def form_of(content: bytes) -> str:
    """Empty if no model can take it."""
    if media_type := next((name for name, signature in SIGNATURES.items() if signature.match(content)), ""):
        return media_type
    with suppress(UnicodeDecodeError):
        return "" if "\0" in content.decode() else TEXT
    return ""


def _words(file: StoredAttachment, limit: int) -> str:
    description = f"{jsontext.dumps(file.name)}, {file.media_type}, {file.size:,} bytes"
    if file.form == TEXT:
        text = file.data.decode("utf-8-sig")
        return f"[The file {description}, follows.]\n{cut(text, limit)}\n[End of the file.]"
    if file.form:
        return mark(file.id.hex, description)
    return f"[The file {description}, cannot be given to you: it is no picture, PDF or UTF-8 text. Say so.]"
