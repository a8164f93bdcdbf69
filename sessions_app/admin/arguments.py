"""HTML for a call's arguments, as the person who approves them needs to see them. No argument is left out."""

import difflib
from collections.abc import Iterator
from typing import Any

from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from sdk_bridge import jsontext
from sessions_app.engine.calls.origin import kind_of
from sessions_app.models import Call
from sessions_app.text.formatting import plain

from . import cells

Lines = list[tuple[str, str]]  # each with its sign: "+", "-", "$", "#" or " "
COMPARED_LINES = 1000  # comparing more would take too long, so they are shown as removed and added


def arguments_of(call: Call, limit: int = cells.SHOWN_CHARACTERS) -> SafeString | str:
    """Render a call's arguments. A built-in tool's edit is shown as a diff, and its command as a shell line."""
    if not call.arguments:
        return ""
    if not (lines := _lines_of(call)):
        return cells.value(call.arguments, "arguments", call.pk, limit)
    shown = format_html_join("", '<span data-sign="{}">{}</span>', _within(lines, limit))
    block = format_html('<div class="lay-json lay-diff">{}</div>', shown)
    return cells.cut(block, "arguments", call.pk, _length(lines)) if _length(lines) > limit else block


def is_cut(call: Call, limit: int) -> bool:
    """Whether `arguments_of` leaves some of the arguments behind "Show all"."""
    return (_length(_lines_of(call)) or len(plain(call.arguments))) > limit


def subject_of(call: Call, limit: int = cells.NO_LIMIT) -> SafeString | str:
    """Render what a call waits for, such as its question, as labelled values."""
    facts = [(label, cells.value(value, limit=limit)) for label, value in kind_of(call).words.subject(call)]
    return (
        format_html('<dl class="lay-facts">{}</dl>', format_html_join("", "<dt>{}</dt><dd>{}</dd>", facts))
        if facts
        else ""
    )


def _lines_of(call: Call) -> Lines:
    """Return a built-in tool's command or edit with its other arguments. Other calls have no lines."""
    rest = dict(call.arguments) if call.builtin and isinstance(call.arguments, dict) else {}
    if not (lines := _take_lines(rest)):
        return []
    # The rest comes last, so that a long description cannot push the command out of sight.
    path = [_remark("path", rest.pop("path"))] if "path" in rest else []
    return [*path, *lines, *(_remark(name, value) for name, value in rest.items())]


def _length(lines: Lines) -> int:
    return sum(len(text) + 1 for _, text in lines)


def _remark(name: str, value: Any) -> tuple[str, str]:
    return "#", f"{plain(name)}: {plain(jsontext.dumps(value))}"


def _take_lines(arguments: dict[str, Any]) -> Lines:
    """Return the lines of a command or an edit, and remove the keys that they came from out of `arguments`."""

    def take(name: str) -> list[str]:
        return plain(arguments.pop(name)).split("\n") if isinstance(arguments.get(name), str) else []

    if command := take("command"):
        return [("$", command[0]), *((" ", line) for line in command[1:])]
    if diff := take("diff"):  # a watched server sends an edit as a finished diff
        return [(line[0], line[1:]) if line[:1] in ("+", "-", " ") else ("#", line) for line in diff if line]
    old, new = take("old_str"), take("new_str") or take("file_text")
    if max(len(old), len(new)) > COMPARED_LINES:
        return [*(("-", line) for line in old), *(("+", line) for line in new)]
    lines: Lines = []
    for change, old_start, old_end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        lines += [(" " if change == "equal" else "-", line) for line in old[old_start:old_end]]
        lines += [("+", line) for line in new[new_start:new_end] if change != "equal"]
    return lines


def _within(lines: Lines, limit: int) -> Iterator[tuple[str, str]]:
    for sign, text in lines:
        if len(text) >= limit:
            yield sign, f"{text[:limit]}…"
            return
        yield sign, text
        limit -= len(text) + 1
