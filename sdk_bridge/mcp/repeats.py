"""Merging a result's `content` and `structuredContent`, which usually repeat each other. No I/O.

Something is dropped from one only if it is found in the other, so nothing is lost.
"""

import json
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import Any

from sdk_bridge import jsontext

WRAPPERS = {"result", "content", "text", "output"}  # keys that only wrap a value, since it had to be an object
LONG = 100  # characters. A shorter string is left in both, since a note in its place would save little.
IN_TEXT = "[given in the text]"
NOT_JSON = object()


def merge_content(texts: list[str], structured: Any, blocks: list[Any], files: dict[str, str]) -> Any:
    """Merge a result's texts and structured content: return one of them, or both if each adds something.

    `texts` were read from `blocks`. `files` maps the base64 of each file in `blocks` to its name.
    """
    is_copy_of_blocks = blocks and _unwrapped(structured) in (blocks, *blocks)
    texts, structured = _with_strings([texts, structured], partial(_without_files, files))
    text = "\n".join(texts)
    if structured is None or is_copy_of_blocks or _unwrapped(structured) == text:
        return text
    values = set(map(_key, jsontext.values_in(structured)))
    rest = [left for each in texts if (left := _without(each, structured, values)).strip()]
    text = "\n".join(rest)
    if any(_has_all_of(_parsed(each, jsontext.loads_as_floats), structured) for each in rest):
        return text
    if rest and structured == {}:
        return text
    structured = _with_strings(structured, lambda each: IN_TEXT if len(each) >= LONG and each in text else each)
    return {"text": text, "structured": structured} if rest else structured


def _unwrapped(structured: Any) -> Any:
    if isinstance(structured, dict) and len(structured) == 1 and structured.keys() <= WRAPPERS:
        return next(iter(structured.values()))
    return structured


def _without(text: str, structured: Any, values: set[Hashable]) -> str:
    """Return what a text block says beyond the structured content. `values` has the `_key` of each value in that."""
    parsed = _parsed(text, jsontext.loads)  # a number with more digits than a float has is found only in the text
    if _key(text) in values or _key(parsed) in values or _has_all_of(structured, parsed):
        return ""
    for start in sorted(found for found in (text.find("{"), text.find("[")) if found > 0):  # JSON after some words
        with suppress(ValueError, RecursionError):
            value, end = json.JSONDecoder().raw_decode(text, start)
            if _key(value) in (_key(structured), _key(_unwrapped(structured))):
                return f"{text[:start]}[given as structured]{text[end:]}"
    return text


def _without_files(files: dict[str, str], text: str) -> str:
    for encoded, name in files.items():
        if len(encoded) >= LONG:
            text = text.replace(encoded, f"[given as the file {name}]")
    return text


def _with_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Return a JSON value with each of its strings changed."""
    match value:
        case dict():
            return {name: _with_strings(each, change) for name, each in value.items()}
        case list():
            return [_with_strings(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def _has_all_of(whole: Any, part: Any) -> bool:
    """Whether `whole` equals `part`, or both are objects and `whole` has every field of `part`."""
    if not (isinstance(whole, dict) and isinstance(part, dict)):
        return _key(whole) == _key(part)
    return all(name in whole and _key(whole[name]) == _key(each) for name, each in part.items())


def _key(value: Any) -> Hashable:
    """Return a key that is the same for equal JSON values. Python's own equality takes `true` for 1."""
    match value:
        case dict():
            return frozenset((name, _key(each)) for name, each in value.items())
        case list():
            return ("list", *map(_key, value))
        case bool() | jsontext.Literal():
            return "literal", repr(value)
    return "plain", value


def _parsed(text: str, loads: Callable[[str], Any]) -> Any:
    try:
        jsontext.loads_bounded(text)
    except ValueError:
        return NOT_JSON
    return loads(text)
