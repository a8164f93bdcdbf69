"""The text of a file, whether it is text in some encoding or a spreadsheet, and cutting that text to a size."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import webencodings
from chardetng_py import EncodingDetector

from sdk_bridge import jsontext
from sdk_bridge.providers.window import SMALLEST_CUT, ends_of, fair_share

from .spreadsheets import Unreadable, sheets_of

# The first bytes of a zip archive (xlsx, xlsb and ods) and of a compound file (xls).
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
CLAIMED_BY_HABIT = ("utf-8", "utf8", "ascii", "us-ascii")
PIECE_BYTES = 2**16
EVIDENCE_PIECES = 4  # from the first that is not ASCII. The detector takes 50 ms for each MiB from there on.
NOT_IN_TEXT = re.compile(r"[\x01-\x08\x0e-\x19]")  # control characters, but for white space, separators and escape
CUT_NOTE = "[Cut here: {gap}.]\n"
CUT_NOTE_BYTES = 120
GAP = "{gone:,} of {size:,} bytes are left out, from line {first:,} to line {last:,}"


@dataclass(frozen=True)
class FileText:
    sections: dict[str, str]  # by the name of their sheet. A text file has one, with no name.
    guessed_encoding: str = ""
    hidden_sheets: int = 0

    @property
    def size(self) -> int:
        return sum(len(f"{_heading(name)}{text}".encode()) for name, text in self.sections.items())

    def changed(self, change: Callable[[str], str]) -> Self:
        return replace(self, sections={name: change(text) for name, text in self.sections.items()})

    def within(self, limit: int) -> tuple[str, list[str]]:
        """Return the text cut to about `limit` bytes, and a clause for each gap.

        Each sheet gets its share of the room.
        """
        sizes = [len(f"{_heading(name)}{text}".encode()) for name, text in self.sections.items()]
        share, room = max(fair_share(sizes, limit), SMALLEST_CUT), max(limit, SMALLEST_CUT)
        texts, gaps, notes = list[str](), [], []
        for (name, text), size in zip(self.sections.items(), sizes, strict=True):
            if (room := room - min(size, share)) < 0:
                notes.append(f"the last {len(sizes) - len(texts):,} of {len(sizes):,} sheets are left out")
                break
            kept, gap = _cut(text, share - len(_heading(name).encode()))
            texts.append(_heading(name) + kept)
            if gap:
                gaps.append(f"in the sheet {jsontext.dumps(name)}, {gap}" if name else gap)
        if hidden := self.hidden_sheets:
            notes.append("a hidden sheet is left out" if hidden == 1 else f"{hidden:,} hidden sheets are left out")
        return "".join([*texts, *(f"[{note.capitalize()}.]\n" for note in notes)]), [*gaps, *notes]


def text_of(data: bytes, charset: str = "") -> FileText:
    """Read a spreadsheet, or text in any usual encoding. Raises `Unreadable` for any other file.

    A `charset` replaces the guess, unless it is UTF-8, which senders claim by habit and the guess finds anyway.
    """
    if data.startswith(WORKBOOK_SIGNATURES):
        sheets, hidden = sheets_of(data)
        return FileText(sheets, hidden_sheets=hidden)
    named = None if charset.lower() in CLAIMED_BY_HABIT else webencodings.lookup(charset)
    text, encoding = webencodings.decode(data, named or _likeliest_encoding(data))  # a byte-order mark outranks both
    if "\0" in text and (NOT_IN_TEXT.search(text) or text.count("\0") > len(text) / 4):
        raise Unreadable("it is no spreadsheet or text")
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", " ")  # fixed-width exports pad with NUL
    return FileText({"": text}, "" if named or encoding.name.startswith("utf-") else encoding.name)


def _likeliest_encoding(data: bytes) -> str:
    detector, evidence = EncodingDetector(), 0
    for start in range(0, len(data), PIECE_BYTES):
        evidence += detector.feed(data[start : start + PIECE_BYTES], last=start + PIECE_BYTES >= len(data))
        if evidence == EVIDENCE_PIECES:
            break
    return str(detector.guess(tld=None, allow_utf8=True)).replace("cp874", "windows-874")  # as the web names it


def _heading(sheet: str) -> str:
    return f"[The sheet {jsontext.dumps(sheet)}, as CSV:]\n" if sheet else ""


def _cut(text: str, limit: int) -> tuple[str, str]:
    """Keep the text's first and last lines. Also returns what is left out between them."""
    if len(whole := text.encode()) <= limit:
        return text, ""
    head, tail = ends_of(whole, max(limit - CUT_NOTE_BYTES, 0))
    start, end = len(head.encode()), len(whole) - len(tail.encode())
    first, last = head.count("\n") + 1, whole.count(b"\n", 0, end - 1) + 1
    gap = GAP.format(gone=end - start, size=len(whole), first=first, last=last)
    return "{}\n{}{}".format(head.removesuffix("\n"), CUT_NOTE.format(gap=gap), tail), gap
