"""Finding known secrets in text, and redacting them. No I/O."""

import json
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import compress, count
from typing import NamedTuple
from urllib.parse import quote, quote_plus

REDACTED = "[redacted]"
SHORTEST = 4  # characters. Anything shorter is a placeholder, such as "x".
LONG = 12  # a shorter secret counts only as a whole word, so "sk-1234" is not found in "task-1234"
PREFIX_LENGTH = 16  # an error that was cut short may quote only the start of a secret
LONG_LINE = 32  # a line of a multi-line secret is itself a secret from this length on
# Values that people use when a server needs no key, or to switch a login on or off.
PLACEHOLDERS = {"ollama", "empty", "none", "null", "dummy", "unused", "placeholder", "true", "false"}
PLACEHOLDERS |= {"lm-studio", "not-needed", "not-required", "no-key-required", "sk-no-key-required"}
ORDINARY = re.compile(r"(?s).{0,5}|[A-Z]?[a-z]{1,15}|[A-Z]{1,15}|[a-z _.-]{1,11}|[\d.-]{1,11}")
# A word also starts after an escape, such as \n or %20, or after a terminal's colour.
WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[bfnrt])|(?<=%[0-9A-Fa-f]{2})|(?<=\\u[0-9a-f]{4})|(?<=\[\d\dm))"
WORD_END = r"(?![A-Za-z0-9])"
LOOK_BEHIND = 6  # the most characters that WORD_START reads
_WORD_START, _WORD_END = re.compile(WORD_START), re.compile(WORD_END)

Span = tuple[int, int]


class Sampling(NamedTuple):
    """The size and spacing of sampled n-grams, which find any secret of `size + step - 1` characters or more."""

    size: int
    step: int


SPARSE, DENSE = Sampling(5, 8), Sampling(3, 4)  # for LONG secrets, and for the shortest that are not ORDINARY


def is_ordinary(text: str) -> bool:
    """Whether a string is a plain word or a short number, which any text may contain by chance."""
    return bool(ORDINARY.fullmatch(text))


def spellings(secrets: Iterable[object]) -> set[str]:
    """Return each secret as it is, and as JSON, `repr` and URLs encode it. Placeholders are left out."""
    found = set()
    for secret in {each.strip() for each in secrets if isinstance(each, str)}:
        if len(secret) < SHORTEST or secret.lower() in PLACEHOLDERS:
            continue
        raw = secret.encode(errors="replace")
        written = {secret, " ".join(secret.split()), quote(raw, safe=""), quote_plus(raw), repr(secret)[1:-1]}
        written |= {line.strip() for line in secret.splitlines() if len(line.strip()) >= LONG_LINE}
        for _ in range(2):  # JSON may be nested as a string in other JSON
            written |= {json.dumps(each, ensure_ascii=way)[1:-1] for each in written for way in (True, False)}
        found |= {each for each in written if len(each) >= SHORTEST}
    return found


class SecretIndex:
    """An index that finds any of many secrets in a text, at a cost that does not grow with their number.

    It samples the text's n-grams densely enough that one lies inside any secret, and looks those up in a dict. Secrets
    that are ordinary words are left out.
    """

    def __init__(self, secrets: Iterable[str]) -> None:
        self.secrets = frozenset(secret for secret in secrets if not is_ordinary(secret))
        self.longest = max(map(len, self.secrets), default=0)
        self._sorted = sorted(self.secrets)
        # By sampling and by n-gram: the n-gram's offset in a secret, and that secret's length.
        self._places: dict[Sampling, dict[str, set[tuple[int, int]]]] = defaultdict(lambda: defaultdict(set))
        for secret in self.secrets:
            sampling = SPARSE if len(secret) >= LONG else DENSE
            for offset in range(sampling.step):
                self._places[sampling][secret[offset : offset + sampling.size]].add((offset, len(secret)))

    def spans(self, text: str) -> Iterator[Span]:
        for sampling, places in self._places.items():
            samples = re.findall(f"(?s)(.{{{sampling.size}}}).{{0,{sampling.step - sampling.size}}}", text)
            for number in compress(count(), map(places.__contains__, samples)):
                for offset, length in places[samples[number]]:
                    start, end = (at := number * sampling.step - offset), at + length
                    is_inside = start >= 0 and end <= len(text)
                    if is_inside and text[start:end] in self.secrets and _stands_alone_if_short(text, start, end):
                        yield start, end

    def has_one_that_starts_with(self, text: str) -> bool:
        at = bisect_left(self._sorted, text)
        return at < len(self._sorted) and self._sorted[at].startswith(text)


def spans_in_error(text: str, secrets: Iterable[str]) -> Iterator[Span]:
    """Yield the spans where an error quotes any of a few secrets, whole or only its start."""
    for secret in secrets:
        at = -1
        while (at := text.find(secret[:PREFIX_LENGTH], at + 1)) >= 0:
            end = at + next((n for n, each in enumerate(secret) if not text.startswith(each, at + n)), len(secret))
            if _stands_alone_if_short(text, at, end):
                yield at, end


def redact_error(secrets: Iterable[str], text: str) -> str:
    """Redact these secrets from a peer's error message, in every spelling, and even if they are truncated."""
    return redacted(text, spans_in_error(text, spellings(secrets)))


def merged(spans: Iterable[Span]) -> list[Span]:
    """Sort the spans, and merge those that overlap."""
    found: list[Span] = []
    for start, end in sorted(spans):
        if found and start < found[-1][1]:
            found[-1] = found[-1][0], max(end, found[-1][1])
        else:
            found.append((start, end))
    return found


def redacted(text: str, spans: Iterable[Span]) -> str:
    kept, at = [], 0
    for start, end in merged(spans):
        kept.append(text[at:start])
        at = end
    return REDACTED.join([*kept, text[at:]])


def _stands_alone_if_short(text: str, start: int, end: int) -> bool:
    is_long = end - start >= LONG and not is_ordinary(text[start:end])
    return is_long or bool(_WORD_START.match(text, start) and _WORD_END.match(text, end))
