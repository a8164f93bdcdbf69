"""Inferring a model's family, version and features from its name."""

import re

Version = tuple[int, int]
UNKNOWN: Version = (0, 0)
# The models that OpenAI serves only on Responses, besides those that are recognised by their version.
ONLY_ON_RESPONSES = re.compile(
    r"(gpt-\d|o\d).*-(pro|codex|cyber|deep-research)\b|codex-|computer-use-|gpt-(daybreak|rosalind)-", re.IGNORECASE
)


def gpt_version(model: str) -> Version:
    return _version(r"^gpt-(\d)(?:\.(\d+))?", model)


def claude_version(model: str) -> Version:
    """Parse the version from a name such as claude-sonnet-4.5 or claude-opus-4-1-20250805, or return `UNKNOWN`."""
    return _version(r"claude-[a-z]+-(\d)(?:[.-](\d)(?!\d))?", model)


def is_openai(model: str) -> bool:
    return bool(re.match(r"(ft:)?(gpt-\d|o\d(-|$))", model, re.IGNORECASE))


def is_claude(model: str) -> bool:
    return "claude" in model.lower()


def gpt_takes_effort(model: str) -> bool:
    """Whether a model takes a medium reasoning effort. Some of the pro models take only a high one."""
    return gpt_version(model) >= (5, 0) and "chat" not in model and "-pro" not in model


def _version(pattern: str, model: str) -> Version:
    found = re.search(pattern, model, re.IGNORECASE)
    return (int(found[1]), int(found[2] or 0)) if found else UNKNOWN
