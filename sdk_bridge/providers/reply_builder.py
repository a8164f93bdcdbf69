"""Building one step's reply from one or more model responses. No I/O.

An incomplete response is continued or retried, and the answer is kept apart from commentary and thoughts.
"""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from itertools import count

from .errors import SHOWN_CHARACTERS, ProviderError
from .history import Delta, Ending, Entry, Prompt, Reply, Response, json_object
from .thoughts import ThoughtFilter, separate
from .wires.base import Wire

MAX_TRIES = 3
GO_ON = "Your reply was cut off by the output limit. Go on exactly where it stopped, and repeat nothing."
START_AGAIN = "Your answer was cut off by the output limit. Give all of it again, and shorter if you can."
CALL_AGAIN = (
    "Your reply's tool calls were cut off or were not valid JSON, so none of them ran. "
    "Make them again, with shorter arguments if you can."
)
ANSWER_NOW = "You have not answered yet. Go on: call a tool, or give your final answer."
# For each ending that fails a turn: what the provider did, the remedy, and the error's code.
FAILURES = {
    Ending.FILTERED: ("stopped the reply with its content filter ({reason})", "", "filtered"),
    Ending.REFUSED: ("says that the model refused: {refusal}", "", "model_refused"),
    Ending.STOPPED: ("stopped the reply for the reason “{reason}”, so it may be incomplete", "", "stopped"),
    Ending.CUT: (
        "cut the reply off at the output limit {tries} times, so it is incomplete",
        "Ask for less, or raise the limit in its Provider's `body`.",
        "cut_off",
    ),
    Ending.BAD_CALL: ("sent tool calls that are not valid JSON {tries} times, so none ran", "", "invalid_calls"),
    Ending.NO_ANSWER: ("sent only commentary or thoughts {tries} times, and no answer", "", "no_answer"),
    Ending.INVALID: ("sent {tries} replies that cannot be used (stop reason: {reason})", "", "invalid_reply"),
}
TRIED_AGAIN = (Ending.CUT, Ending.BAD_CALL, Ending.NO_ANSWER, Ending.INVALID)


class ReplyBuilder:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self.so_far: list[Entry] = []  # the unfinished responses, each with the prompt that asked for more
        self.commentary: list[str] = []
        self.thoughts: list[str] = []
        self._text = ""  # of the answer, so far
        self._tries = 0
        self._numbers, self._message = count(1), 0

    def stream(self, asking: Generator[Delta, None, Response]) -> Generator[Delta, None, Response]:
        """Yield one request's deltas without their thoughts. Messages are numbered across the step's requests."""
        current, reader, goes_on = None, ThoughtFilter(), bool(self._text)
        with closing(asking):
            while True:
                try:
                    delta = next(asking)
                except StopIteration as end:
                    response: Response = end.value
                    return response
                if delta.text and delta.message != current:
                    self._message = self._message if goes_on and not delta.is_commentary else next(self._numbers)
                    current, reader, goes_on = delta.message, ThoughtFilter(), False
                yield Delta(reader.feed(delta.text), self._message, delta.is_commentary)

    def add(self, response: Response, *, is_typed: bool) -> Reply | None:
        """Add a response, and return the whole reply, or None if the model has to be asked again.

        Raises `ProviderError` if the turn has to fail.
        """
        reply, parts = response.reply, separate(response.reply.text)
        # Asked once to answer, a model may still have nothing to say.
        only_thought = bool(response.thoughts or parts.thoughts) and not (self.so_far or parts.text.strip())
        ending = _ending(response, lacks_answer=parts.is_unfinished or only_thought)
        self._tries += 1
        if ending is not Ending.INVALID:
            remarks = list(map(separate, response.commentary))
            self.thoughts += filter(None, [response.thoughts, *(each.thoughts for each in [*remarks, parts])])
            self.commentary += filter(str.strip, (each.text for each in remarks))
            # A model that was asked to continue may start over, and its new text then replaces the old.
            self._text = parts.text if parts.text.startswith(self._text) else self._text + parts.text
        if ending is Ending.FINISHED:
            if reply.calls and self.commentary and not self._text:
                self._text = self.commentary.pop()  # what a reply says beside its calls is never an answer
            return Reply(self._text, reply.calls, self._wire.items([*self.so_far, reply]))
        if ending not in TRIED_AGAIN or self._tries >= MAX_TRIES:
            raise self._failure(ending, response)
        if ending is not Ending.INVALID:
            self._ask_for_more(ending, response, is_typed)
        return None

    def failure(self, what: str, remedy: str = "", code: str = "") -> ProviderError:
        error = ProviderError(what, remedy, code=code)
        error.text = self._text
        return error

    def _ask_for_more(self, ending: Ending, response: Response, is_typed: bool) -> None:
        said = response.reply.text or "\n\n".join(response.commentary)
        if ending is Ending.BAD_CALL or response.reply.calls:
            self.so_far += [Reply(said), Prompt(CALL_AGAIN)]
            self.commentary += filter(str.strip, [self._text])
            self._text = ""
        elif is_typed and self._text:  # pieces that overlap would still be JSON: "12" and "120.50" give 12120.50
            self.so_far += [replace(response.reply, text=said), Prompt(START_AGAIN)]
            self._text = ""
        else:
            self.so_far += [replace(response.reply, text=said), Prompt(GO_ON if ending is Ending.CUT else ANSWER_NOW)]

    def _failure(self, ending: Ending, response: Response) -> ProviderError:
        what, remedy, code = FAILURES[ending]
        what = what.format(reason=response.reason[:SHOWN_CHARACTERS], refusal=response.refusal, tries=MAX_TRIES)
        return self.failure(what.removesuffix(": "), remedy, code)


def _ending(response: Response, *, lacks_answer: bool) -> Ending:
    """Return how a response ended. Invalid calls or a missing answer override a stop reason that says it finished."""
    calls = response.reply.calls
    if response.ending is not Ending.FINISHED:
        return response.ending
    if not all(call.name and json_object(call.arguments) is not None for call in calls):
        return Ending.BAD_CALL
    return Ending.NO_ANSWER if lacks_answer and not calls else Ending.FINISHED
