"""Storing attachments, and what a model reads of them."""

import base64
import re
from collections.abc import Iterable, Sequence
from typing import Any
from uuid import UUID

from sdk_bridge import jsontext
from sdk_bridge.providers.files import mark
from sdk_bridge.providers.history import PDF, File
from sdk_bridge.providers.window import fair_share
from sessions_app.conf import options
from sessions_app.declarations.attachments import Attachment
from sessions_app.models import Call, StoredAttachment, Turn, printable
from sessions_app.redaction import without_secrets
from sessions_app.text.file_text import FileText, text_of
from sessions_app.text.spreadsheets import Unreadable

from . import limits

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
WITHHELD = "The model gets only its name, since {}."
IN_PART = "The model gets only a part: {}."
READ_FIELDS = ("form", "text", "left_out", "guessed_encoding")


class ReadAttachment(Attachment):
    """An attachment that has been read, so that a verb can store it under a lock with no slow work."""

    def __init__(self, file: StoredAttachment, name: str = "") -> None:
        super().__init__(name or file.name, file.data, file.media_type)
        self.fields: dict[str, str] = {field: getattr(file, field) for field in READ_FIELDS}


def read(attachments: Any) -> list[ReadAttachment]:
    """Check a prompt's files against the limits, and read them. That can take seconds, so hold no lock."""
    given = limits.attachments(attachments)
    if len(already := [each for each in given if isinstance(each, ReadAttachment)]) == len(given):
        return already
    read_rows(rows := [new_row(each, number) for number, each in enumerate(given)])
    return [ReadAttachment(row, each.name) for row, each in zip(rows, given, strict=True)]


def new_row(attachment: Attachment, number: int, **fields: Any) -> StoredAttachment:
    """Make a file's row, which is neither read nor saved yet."""
    fields |= {"name": printable(without_secrets(attachment.name)), "media_type": attachment.media_type}
    row = StoredAttachment(number=number, content=attachment.data, size=len(attachment.data), **fields)
    row.charset = attachment.charset
    return row


def read_rows(files: Sequence[StoredAttachment]) -> None:
    """Fill in what a model gets of one prompt's or one result's files, whose texts share `MAX_RESULT_BYTES`."""
    texts: list[tuple[StoredAttachment, FileText]] = []
    for file in files:
        file.form = next((name for name, signature in SIGNATURES.items() if signature.match(file.data)), "")
        try:
            if not file.form:  # redacted first, so that no cut splits a secret
                texts.append((file, text_of(file.data, file.charset).changed(without_secrets)))
        except Unreadable as why:
            file.left_out = WITHHELD.format(why)
    limit = fair_share([text.size for _, text in texts], options().MAX_RESULT_BYTES)
    for file, text in texts:
        kept, gaps = text.within(limit)
        file.form, file.text, file.guessed_encoding = TEXT, printable(kept), text.guessed_encoding
        file.left_out = printable(without_secrets(IN_PART.format("; ".join(gaps)))) if gaps else ""


def add_to_prompt(turn: Turn, attachments: Sequence[ReadAttachment]) -> None:
    rows = (
        new_row(each, number, session_id=turn.session_id, turn=turn, **each.fields)
        for number, each in enumerate(attachments)
    )
    StoredAttachment.objects.bulk_create(rows)


def in_result(file: StoredAttachment) -> dict[str, Any]:
    """Return the JSON that stands for a file in its call's output."""
    return {"attachment": str(file.id), "name": file.name, "media_type": file.media_type, "size": file.size}


def of_result(call: Call, text: str) -> list[StoredAttachment]:
    """Return the call's files that its result names. Another run of its handler may have stored others."""
    ids = set(IN_RESULT.findall(text))
    return [file for file in call.attachments.all() if str(file.id) in ids] if ids else []


def words_for(files: Iterable[StoredAttachment]) -> str:
    """Return the text that gives these files to a model, after a prompt or a result.

    Texts are given in full or cut, and pictures and PDFs by a mark.
    """
    return "".join(f"\n\n{_words(file)}" for file in files)


def load_for_model(session_id: UUID, ids: list[str]) -> dict[str, File | None]:
    """Load a session's pictures and PDFs for one model request.

    The first ids have priority, and a file past the request's limits maps to None.
    """
    rows = StoredAttachment.objects.filter(session=session_id, form__in=SIGNATURES).in_bulk(
        [UUID(each) for each in ids]
    )
    found, room = [rows[UUID(each)] for each in ids if UUID(each) in rows], MOST_BYTES_SENT
    sent = [file.pk for file in found[:MOST_SENT] if (room := room - file.size) >= 0]
    contents = dict(StoredAttachment.objects.filter(pk__in=sent).values_list("pk", "content"))
    return {
        file.id.hex: File(file.form, base64.b64encode(contents[file.pk]).decode(), file.name, file.id.hex)
        if file.pk in sent
        else None
        for file in found
    }


def note_refusal(ids: list[str]) -> None:
    """Record for their senders that the model's provider does not take these pictures or PDFs."""
    StoredAttachment.objects.filter(pk__in=ids, left_out="").update(left_out=WITHHELD.format("its provider refused it"))


def _words(file: StoredAttachment) -> str:
    description = f"{jsontext.dumps(file.name)}, {file.media_type}, {file.size:,} bytes"
    if file.form == TEXT:
        guess = f" Its encoding was guessed to be {file.guessed_encoding}." if file.guessed_encoding else ""
        text = without_secrets(file.text).removesuffix("\n")  # again, since only the worker knows a tenant's keys
        return f"[The file {description}, follows.{guess}]\n{text}\n[End of the file.]"
    if file.form:
        return mark(file.id.hex, description)
    return f"[The file {description}, cannot be given to you. Say so. Its sender is told: {file.left_out}]"
