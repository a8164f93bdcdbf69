"""What a model's name says about it."""

import re

Version = tuple[int, int]
UNKNOWN: Version = (0, 0)


def gpt_version(model: str) -> Version:
    return _version(r"^gpt-(\d)(?:\.(\d+))?", model)


def claude_version(model: str) -> Version:
    """Of claude-sonnet-4.5, claude-opus-4-1-20250805 and the like."""
    return _version(r"claude-[a-z]+-(\d)(?:[.-](\d)(?!\d))?", model)


def gpt_reasons(model: str) -> bool:
    return gpt_version(model) >= (5, 0) and "chat" not in model


def _version(pattern: str, model: str) -> Version:
    found = re.search(pattern, model, re.IGNORECASE)
    return (int(found[1]), int(found[2] or 0)) if found else UNKNOWN
