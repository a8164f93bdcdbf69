"""Fitting a conversation into a model's context. Sizes are in bytes, since every model counts tokens its own way."""

from dataclasses import dataclass, replace

from sdk_bridge import jsontext

from .history import Entry, Prompt, Reply, Request, Results, as_prompt

SMALLEST_ROOM = 2000
SMALLEST_CUT = 300
ENTRY_BYTES = 20
FILE_BYTES = 4000
CUT_NOTE = "\n\n[Cut here to fit the context: {gone:,} of {size:,} bytes are left out. Asking again gives no more.]\n\n"
SUMMARY_LEAD = "The conversation so far was replaced by this summary of it:\n\n"


@dataclass(frozen=True)
class Split:
    older: list[Entry]  # to be summarised
    kept: list[Entry]


class Window:
    """The byte budget for a request's history. One step's results get half of it, and a summary an eighth."""

    def __init__(self, request_bytes: int, request: Request) -> None:
        self.room = max(request_bytes - request_size(replace(request, history=[])), SMALLEST_ROOM)
        self.summary_room = self.room // 8

    def cut_results(self, history: list[Entry]) -> list[Entry]:
        return [self._cut_step(entry) if isinstance(entry, Results) else entry for entry in history]

    def split(self, history: list[Entry]) -> Split | None:
        """Split the history for a compaction. Return None if it fits, or if a summary would save little."""
        if size(*history) <= self.room:
            return None
        split = self._split(history)
        return split if size(*split.older) > self.room // 4 else None

    def transcript(self, history: list[Entry]) -> str:
        """Return the history as one text that fits the budget. The longest entries are cut first."""
        texts = [_as_text(entry) for entry in history]
        limit = fair_share([len(text.encode()) for text in texts], self.room * 3 // 4)
        return cut("\n\n".join(cut(text, limit) for text in texts), self.room)

    def _cut_step(self, step: Results) -> Results:
        limit = fair_share([len(result.text.encode()) for result in step.results], self.room // 2)
        return Results(tuple(replace(result, text=cut(result.text, limit)) for result in step.results))

    def _split(self, history: list[Entry]) -> Split:
        """Split the history so as to keep what the model has yet to read, with the calls and prompt that led to it."""
        start = max((index for index, entry in enumerate(history) if isinstance(entry, Reply)), default=0)
        match history[start:]:
            case [Reply() as reply, Results() as results, *prompts] if size(*prompts) <= self.room // 4:
                older, kept = history[:start], history[start:]
                if size(reply) > self.room // 4:
                    older, kept = [*older, reply], [as_prompt(reply, results), *prompts]
                return Split(older, [*self._task(older), *kept])
        return Split(history[:-1], history[-1:])

    def _task(self, older: list[Entry]) -> list[Entry]:
        """Return a list with the latest prompt that is not a summary, or an empty one if that prompt is long."""
        prompts = [entry for entry in older if isinstance(entry, Prompt) and not entry.text.startswith(SUMMARY_LEAD)]
        return [prompt for prompt in prompts[-1:] if size(prompt) <= self.room // 4]


def request_size(request: Request) -> int:
    fixed = jsontext.dumps([request.instructions, *map(vars, request.tools)])
    return len(fixed.encode()) + size(*request.history)


def size(*entries: Entry) -> int:
    total = 0
    for entry in entries:
        text = jsontext.dumps(entry.items) if isinstance(entry, Reply) and entry.items else _as_text(entry)
        total += len(text.encode()) + ENTRY_BYTES + (0 if isinstance(entry, Reply) else FILE_BYTES * len(entry.files))
    return total


def cut(text: str, limit: int) -> str:
    """Shorten a text to `limit` bytes, by replacing its middle with a note.

    The end is kept, since a command's exit code is at the end of its output.
    """
    whole, limit = text.encode(), max(limit, SMALLEST_CUT)
    if len(whole) <= limit:
        return text
    head, tail = ends_of(whole, limit - len(CUT_NOTE.format(gone=len(whole), size=len(whole))))
    return head + CUT_NOTE.format(gone=len(whole) - len(f"{head}{tail}".encode()), size=len(whole)) + tail


def ends_of(whole: bytes, room: int) -> tuple[str, str]:
    """Return the first and the last lines of a UTF-8 text that is over `room` bytes. The first get 3/4 of those."""
    start, line_end = len(whole) - room // 4, _line_end(whole)
    if (found := whole.find(line_end, start - 1, start + room // 8)) >= 0:
        start = found + len(line_end)
    return first_lines(whole, room - room // 4), whole[start:].decode(errors="ignore")


def first_lines(whole: bytes, room: int) -> str:
    """Return the whole lines at the start of a UTF-8 text that fit in `room` bytes.

    A line is split only if half of the room would be lost otherwise.
    """
    if len(whole) > room and (found := whole.rfind(line_end := _line_end(whole), room // 2, room)) >= 0:
        room = found + len(line_end)
    return whole[:room].decode(errors="ignore")


def _line_end(whole: bytes) -> bytes:
    """Return the text's line separator: a newline, or if it has none the escaped newline of one-line JSON."""
    return b"\n" if b"\n" in whole else rb"\n"


def fair_share(sizes: list[int], budget: int) -> int:
    """Return the highest limit per text that keeps the sum within budget (max-min fairness). Small texts stay whole."""
    for index, each in enumerate(sorted(sizes)):
        if each > (share := budget // (len(sizes) - index)):
            return share
        budget -= each
    return max(sizes, default=0)


def _as_text(entry: Entry) -> str:
    match entry:
        case Prompt():
            return f"User: {entry.text}"
        case Reply():
            calls = (f"Assistant called {call.name} with {call.arguments}" for call in entry.calls)
            return "\n".join([f"Assistant: {entry.text}", *calls] if entry.text else calls)
        case Results():
            return "\n".join(f"Tool result: {result.text}" for result in entry.results)
