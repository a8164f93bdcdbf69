"""Text and metadata in the form that is stored for searching. A change here needs a migration that stores them anew."""

import hashlib
import re
import unicodedata
from typing import Any

from sdk_bridge import jsontext

UNSPACED = (
    "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese, where each character counts as a word
)
WORD = re.compile(rf"[{UNSPACED}]|[^\W_{UNSPACED}]+")
ACCENTS = re.compile("[\u0300-\u036f]")
WORD_CHARACTERS = 64
WORDS_PER_LINE = 2000  # so that a line stays within the 1 MB that PostgreSQL can index


def words_in(*values: Any) -> list[str]:
    """Return each word of these JSON values once, in lower case and without accents. Keys are left out."""
    leaves = (each for each in jsontext.values_in(values) if not isinstance(each, dict | list | tuple))
    text = unicodedata.normalize("NFKD", " ".join(map(jsontext.as_text, leaves))).casefold()
    text = unicodedata.normalize("NFC", ACCENTS.sub("", text))
    return list(dict.fromkeys(word[:WORD_CHARACTERS] for word in WORD.findall(text)))


def lines_of_words(*values: Any) -> list[str]:
    """Return the words of these values as lines for the search index, with a space before and after each word."""
    words = words_in(*values)
    return [f" {' '.join(words[at : at + WORDS_PER_LINE])} " for at in range(0, len(words), WORDS_PER_LINE)]


def metadata_digest(key: str, value: Any) -> str:
    """Hash a metadata key and its value. Equal JSON values, such as 7 and 7.0, give the same hash."""
    value = jsontext.loads_as_floats(jsontext.dumps(value))
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return hashlib.sha256(jsontext.dumps([key, value], sort_keys=True).encode()).hexdigest()[:32]
