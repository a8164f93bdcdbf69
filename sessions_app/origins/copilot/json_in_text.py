"""Finding the JSON that a model has wrapped in prose, a code block or a tag. No I/O."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from sdk_bridge import jsontext
from sdk_bridge.providers.thoughts import TAG_NAMES

LANGUAGE = re.compile(r"\Ajson\w*", re.IGNORECASE)
# With no quote before it on its line, a tag is not inside one of JSON's strings.
ELEMENT = r'(?ms)^(?P<before>[^"<\n]*)<(?P<tag>{})>(?P<content>(?:(?!<(?P=tag)>).)*?)</(?P=tag)>'
TAGGED = re.compile(ELEMENT.format("answer|final_answer|final|json|output|response|result"))
THOUGHT = re.compile(ELEMENT.format("|".join(TAG_NAMES)))
BRACKET = re.compile(r"[{\[]")
STARTS_AS_JSON = re.compile(r"""\{\s*["']|\[\s*(["{\[]|(-?[\d.]+|true|false|null)\s*,)""")
# A number or a text is easily part of a sentence, so it counts only alone on its line, or after "answer:".
LABEL = re.compile(r"\banswer(?: is\b:?|\**:)", re.IGNORECASE)
MOST_VALUES = 8  # each may take a process to validate
WRAPPING_KEYS = {"answer", "final_answer", "output", "response", "result", "value"}


def json_in(text: str, schema: Any) -> list[Any]:
    """Return the different JSON values that may be the answer, in the text's order.

    Thoughts do not count, nor does what comes before an answer's tag. A code block is no such sign: it may hold an
    example, or a value that the model goes on to correct.
    """
    text = text.strip().removeprefix("\ufeff")
    if whole := _parsed([text]):
        return whole
    text = THOUGHT.sub(r"\g<before>", text)
    if tagged := next((found for found in TAGGED.finditer(text) if _parsed([found["content"]])), None):
        text = TAGGED.sub(r"\g<before>```\g<content>```", text[tagged.end("before") :])
    parts = [LANGUAGE.sub("", part) for part in text.split("```")]
    parts = parts if _parsed(parts[1::2]) else [text]  # the backticks may be in one of JSON's strings
    try:
        return _parsed(each for part in dict.fromkeys(parts) for each in _candidates(part)) or _choice(text, schema)
    except ValueError:
        return []


def unwrapped(value: Any, schema: Any) -> Any:
    """Return what is under an object's only key, if that is a word such as "answer" or the type's name."""
    title = str(schema.get("title", "")).lower() if isinstance(schema, dict) else ""
    if isinstance(value, dict) and len(value) == 1 and (key := next(iter(value))).lower() in {*WRAPPING_KEYS, title}:
        return value[key]
    return value


def _parsed(texts: Iterable[str]) -> list[Any]:
    """Return the different values among these texts. It stops at one more than `MOST_VALUES`."""
    values: dict[str, Any] = {}
    for text in dict.fromkeys(texts):
        with suppress(ValueError):
            value = jsontext.loads_bounded(text)
            values[jsontext.dumps(value, sort_keys=True)] = value
        if len(values) > MOST_VALUES:
            break
    return list(values.values())


def _candidates(text: str) -> Iterable[str]:
    if _parsed([text]):
        return [text]
    return bracketed if _parsed(bracketed := list(_bracketed(text))) else _scalars(text)


def _bracketed(text: str) -> Iterator[str]:
    """Yield each outermost object and array. Raises `ValueError` for a broken one, since its parts are no answer."""
    end, decoder = 0, json.JSONDecoder(parse_int=str)
    while bracket := BRACKET.search(text, end):
        start, end = bracket.span()
        if STARTS_AS_JSON.match(text, start):
            try:
                end = decoder.raw_decode(text, start)[1]
            except RecursionError:
                raise jsontext.TooDeep from None
            yield text[start:end]
        elif (line := text[start : start + 100].partition("\n")[0].strip()) and text[start - 1] == "\n":
            yield line  # such as [] or [7], which inside a sentence could be a footnote


def _scalars(text: str) -> Iterator[str]:
    for line in text.splitlines():
        yield LABEL.split(line)[-1].strip().removesuffix(".").strip("*` ")


def _choice(text: str, schema: Any) -> list[Any]:
    """Return the text if it is one of the schema's choices, which a model easily writes without quotes."""
    word = text.removesuffix(".").strip("*`'")
    return [word] if isinstance(schema, dict) and word in schema.get("enum", ()) else []
