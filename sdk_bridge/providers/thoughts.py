"""Separating a model's thoughts from its answer, where a server leaves both in the text. No I/O.

Only tags at the start of a message count, so an answer that mentions such tags stays whole.
"""

import re
from dataclasses import dataclass

TAG_NAMES = ("think", "thinking", "thought", "reasoning")
TAGS = {f"<{name}>": f"</{name}>" for name in TAG_NAMES} | {"[THINK]": "[/THINK]"}
LONGEST_TAG = max(map(len, TAGS.values()))
# Some chat templates open the thought themselves, so only its end is in the text.
LONE_END = re.compile(r"(?<![ '(])</think>")


@dataclass(frozen=True)
class Separated:
    thoughts: str
    text: str
    is_unfinished: bool  # it ends inside a thought


class ThoughtFilter:
    """A streaming filter that removes the thoughts at the start of a message, and passes on the rest."""

    def __init__(self) -> None:
        self.thoughts: list[str] = []
        self.end_tag = ""  # of the thought that is open
        self.held = ""  # white space, or what may be the start of a tag
        self._is_past = False

    def feed(self, piece: str) -> str:
        text, self.held = self.held + piece, ""
        while not self._is_past:
            if self.end_tag:
                thought, found, text = text.partition(self.end_tag)
                if not found:
                    self.thoughts.append(thought[:-LONGEST_TAG])
                    self.held = thought[-LONGEST_TAG:]
                    return ""
                self.thoughts += [thought, "\n\n"]
                self.end_tag = ""
            start = text.lstrip()
            if tag := next((tag for tag in TAGS if start.startswith(tag)), ""):
                self.end_tag, text = TAGS[tag], start.removeprefix(tag)
            elif any(tag.startswith(start) for tag in TAGS):
                self.held = text
                return ""
            else:
                self._is_past, text = True, start if self.thoughts else text
        return text


def separate(message: str) -> Separated:
    reader = ThoughtFilter()
    text = reader.feed(message)
    if reader.end_tag:
        return Separated("".join([*reader.thoughts, reader.held]).strip(), "", is_unfinished=True)
    if reader.thoughts:
        return Separated("".join(reader.thoughts).strip(), text + reader.held.lstrip(), is_unfinished=False)
    if (end := LONE_END.search(message)) and _is_thought(before := message[: end.start()]):
        return Separated(before.strip(), message[end.end() :].lstrip(), is_unfinished=False)
    return Separated("", message, is_unfinished=False)


def _is_thought(text: str) -> bool:
    """Whether the text before a closing tag is a thought, and not an example of one or a string in JSON."""
    line = text.rpartition("\n")[2].replace('\\"', "")
    is_quoted = text.count("```") % 2 or line.count("`") % 2 or line.count('"') % 2
    return not ("<think>" in text or is_quoted)
