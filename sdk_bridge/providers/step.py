"""One model step: as many requests as it takes to get a whole reply, or the summary that has to come first."""

from collections.abc import Generator
from dataclasses import dataclass, replace

from sdk_bridge import jsontext

from .client import OnUsage, ask
from .endpoint import Endpoint
from .errors import BadRequest, ProviderError, TooLong
from .files import all_files, without_files
from .history import Ending, Entry, File, Prompt, Reply, Request, Response, Usage, json_object
from .notes import Notes
from .simplify_history import SIMPLIFICATIONS
from .window import SUMMARY_LEAD, Split, Window, cut, request_size

DEFAULT_PROMPT_TOKENS = 128_000
BYTES_PER_TOKEN = 3  # English has about 4, so this errs towards compacting early
MAX_PIECES = 3
GO_ON = "Your reply was cut off by the output limit. Go on exactly where it stopped, and repeat nothing."
CALL_AGAIN = (
    "Your reply's tool calls were cut off or were not valid JSON, so none of them ran. "
    "Make them again, with shorter arguments if you can."
)
TOO_LARGE = "\n\n[A file is left out here, since it made the request too large for the model.]"
SUMMARISER = "You summarise an assistant's conversation, so that it can go on from your summary alone."
SUMMARISE = (
    "Write the summary now, in at most {words} words. Keep what the user asked for, the facts, names and ids that "
    "were found, what has been done and must not be repeated, and what is left to do."
)


@dataclass(frozen=True)
class Compaction:
    """The conversation has to become this summary, followed by the entries that are kept."""

    summary: str
    kept: list[Entry]


class ModelStep:
    def __init__(self, endpoint: Endpoint, notes: Notes, silence_seconds: float, on_usage: OnUsage) -> None:
        self._endpoint, self._notes, self._origin = endpoint, notes, endpoint.origin
        self._silence_seconds, self._on_usage = silence_seconds, on_usage
        self._tokens_read = 0  # in the last request
        self._token_limit = endpoint.provider.max_prompt_tokens or DEFAULT_PROMPT_TOKENS
        self._limit_name = f"bytes in {self._token_limit} tokens"
        self._pieces: list[Entry] = []  # replies that were cut off, each with the prompt that asked for more
        self._refused: tuple[int, TooLong] | None = None
        self.files_sent: list[File] = []  # in the last request that was answered

    def run(self, request: Request) -> Generator[str, None, Reply | Compaction]:
        """Yields the answer's text as it comes, and "" at every tick."""
        recalled = self._notes.recall_replies(self._origin, request.history)
        while True:
            window = Window(self._byte_limit, request)
            history = without_files(window.cut_results(recalled), self._is_too_large, TOO_LARGE)
            try:
                if split := window.split(history):
                    return (yield from self._compact(window, split))
                response = yield from self._ask_or_simplify(replace(request, history=history))
            except TooLong:
                continue  # the limit is lower now, or a file is left out
            if reply := self._whole_reply(response):
                self._notes.keep_reply(self._origin, reply)
                return reply

    @property
    def _byte_limit(self) -> int:
        return self._notes.fact(self._origin, self._limit_name) or self._token_limit * BYTES_PER_TOKEN

    def _ask(self, request: Request) -> Generator[str, None, Response]:
        """Also learns how many bytes really fit, from a refusal or from the provider's count of tokens."""
        if self._refused and request_size(request) >= self._refused[0]:
            raise self._failure(
                self._refused[1].what,
                "Nothing more can be left out. Shorten the prompt, the instructions or the tools.",
                code=self._refused[1].code,
            )
        try:
            response = yield from ask(self._endpoint, request, self._silence_seconds, self._note_usage)
        except TooLong as error:
            size = request_size(request)
            if (files := all_files(request.history)) and size < self._byte_limit // 2:  # so not for its text
                self._notes.keep_fact(self._origin, _too_large(max(files, key=lambda file: len(file.base64))), True)
            else:
                self._refused = size, error
                self._notes.keep_fact(self._origin, self._limit_name, min(size, self._byte_limit) * 2 // 3)
            raise
        self._refused, self.files_sent = None, all_files(request.history)
        # A PDF's tokens say nothing of how many bytes of text fit.
        if self._tokens_read > self._token_limit // 2 and all(file.is_picture for file in all_files(request.history)):
            fits = request_size(request) * self._token_limit // self._tokens_read
            if fits < self._byte_limit * 0.9:
                self._notes.keep_fact(self._origin, self._limit_name, fits)
        return response

    def _is_too_large(self, file: File) -> bool:
        return bool(self._notes.fact(self._origin, _too_large(file)))

    def _note_usage(self, usage: Usage, ending: str) -> None:
        self._tokens_read = usage.input
        self._on_usage(usage, ending)

    def _ask_or_simplify(self, request: Request) -> Generator[str, None, Response]:
        """A provider that refuses the history gets it in a simpler form, from then on."""
        history = request.history
        for name, simplify in SIMPLIFICATIONS.items():
            history = simplify(history) if self._notes.fact(self._origin, name) else history
        while True:
            try:
                return (yield from self._ask(replace(request, history=history + self._pieces)))
            except BadRequest:
                helpful = (name for name, simplify in SIMPLIFICATIONS.items() if simplify(history) != history)
                if not (name := next(helpful, "")):
                    raise
            self._notes.keep_fact(self._origin, name, True)
            history = SIMPLIFICATIONS[name](history)

    def _whole_reply(self, response: Response) -> Reply | None:
        """The pieces as one reply, or None if the model has to be asked for more."""
        reply = response.reply
        if response.ending is Ending.FILTERED:
            raise self._failure("stopped the reply with its content filter", last=reply, code="filtered")
        if response.ending is Ending.REFUSED:
            what = f"says that the model refused: {response.refusal}".removesuffix(": ")
            raise self._failure(what, last=reply, code="model_refused")
        whole_calls = all(call.name and json_object(call.arguments) is not None for call in reply.calls)
        if response.ending is Ending.FINISHED and whole_calls:
            return Reply(self._text(reply), reply.calls, self._endpoint.wire.items([*self._pieces, reply]))
        if len(self._pieces) // 2 + 1 < MAX_PIECES:
            self._pieces += [Reply(reply.text), Prompt(CALL_AGAIN)] if reply.calls else [reply, Prompt(GO_ON)]
            return None
        if response.ending is Ending.CUT:
            what = f"cut the reply off at the output limit {MAX_PIECES} times, so it is incomplete"
            raise self._failure(what, "Ask for less, or raise the limit in its Provider's `body`.", reply, "cut_off")
        what = f"sent tool calls that are not valid JSON {MAX_PIECES} times, so none ran"
        raise self._failure(what, last=reply, code="invalid_calls")

    def _compact(self, window: Window, split: Split) -> Generator[str, None, Compaction]:
        transcript, order = window.transcript(split.older), SUMMARISE.format(words=min(window.summary_room // 10, 2000))
        asking = self._ask(Request(SUMMARISER, [Prompt(transcript), Reply("I have read it."), Prompt(order)]))
        response = yield from _without_text(asking)
        summary = response.reply.text.strip() if response.ending in (Ending.FINISHED, Ending.CUT) else ""
        # If the model writes none, the transcript's start and end have to do, or the session would be stuck.
        return Compaction(
            SUMMARY_LEAD + cut(jsontext.well_formed(summary) or transcript, window.summary_room), split.kept
        )

    def _text(self, last: Reply | None) -> str:
        return "".join(piece.text for piece in [*self._pieces, last] if isinstance(piece, Reply))

    def _failure(self, what: str, remedy: str = "", last: Reply | None = None, code: str = "") -> ProviderError:
        error = ProviderError(what, remedy, code=code)
        error.host, error.text = self._endpoint.host, self._text(last)
        return error


def _too_large(file: File) -> str:
    """The name of the note that says so."""
    return f"too large: {file.name}, {len(file.base64)}"


def _without_text(asking: Generator[str, None, Response]) -> Generator[str, None, Response]:
    try:
        while True:
            next(asking)
            yield ""
    except StopIteration as end:
        response: Response = end.value
        return response
    finally:
        asking.close()
