"""Pictures and PDFs in a conversation. Its text has only a mark for each, so the stored conversation stays small."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from .history import CallResult, Entry, File, Prompt, Reply, Results

MARK = re.compile(r"\[File ([0-9a-f]{32}): ")
TOO_OLD = "\n\n[The file {} is no longer sent, since newer files take up the room.]"

# Takes file ids, newest first. Returns the session's files among them, with None for each that does not fit.
LoadFiles = Callable[[list[str]], Mapping[str, File | None]]
# Called with the ids of the files that were left out of a request because the provider refused them.
OnRefused = Callable[[list[str]], object]
PromptOrResult = TypeVar("PromptOrResult", Prompt, CallResult)


def mark(file_id: str, description: str) -> str:
    return f"[File {file_id}: {description}. It is attached. If you cannot see it, say so.]"


def no_files(ids: list[str]) -> dict[str, File | None]:
    return {}


def files_in(text: str, load: LoadFiles) -> list[File]:
    return [file for file in load(ids).values() if file] if (ids := MARK.findall(text)) else []


def with_files(history: list[Entry], load: LoadFiles) -> list[Entry]:
    """Load the files that the history's marks refer to, and attach each to the first text that has its mark."""
    if not (
        ids := list(dict.fromkeys(each for entry in history for text in _texts(entry) for each in MARK.findall(text)))
    ):
        return history
    left: dict[str, File | None] = dict(load(ids[::-1]))

    def fill(item: PromptOrResult) -> PromptOrResult:
        found: dict[str, File | None] = {
            each: left.pop(each) for each in dict.fromkeys(MARK.findall(item.text)) if each in left
        }
        notes = "".join(TOO_OLD.format(each) for each, file in found.items() if not file)
        return replace(item, text=item.text + notes, files=(*item.files, *filter(None, found.values())))

    return change_texts(history, fill)


def all_files(history: list[Entry]) -> list[File]:
    return [file for entry in history if not isinstance(entry, Reply) for file in entry.files]


def without_files(history: list[Entry], note_for: Callable[[File], str]) -> list[Entry]:
    """Leave out each file for which `note_for` gives a note, and add that note to its text."""

    def leave_out(item: PromptOrResult) -> PromptOrResult:
        notes = list(map(note_for, item.files))
        kept = tuple(file for file, note in zip(item.files, notes, strict=True) if not note)
        return replace(item, text=item.text + "".join(notes), files=kept) if any(notes) else item

    return change_texts(history, leave_out)


def change_texts(history: list[Entry], change: Callable[[Any], Any]) -> list[Entry]:
    """Apply `change` to each prompt and each result."""
    entries: list[Entry] = []
    for entry in history:
        match entry:
            case Prompt():
                entries.append(change(entry))
            case Results():
                entries.append(Results(tuple(map(change, entry.results))))
            case _:
                entries.append(entry)
    return entries


def _texts(entry: Entry) -> list[str]:
    if isinstance(entry, Results):
        return [result.text for result in entry.results]
    return [entry.text] if isinstance(entry, Prompt) else []
