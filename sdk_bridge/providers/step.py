"""One model step: as many requests as it takes to get a whole reply, or a compaction if the history is too long."""

from collections.abc import Generator
from dataclasses import dataclass, replace

from sdk_bridge import jsontext

from . import mends
from .answer_schema import AnswerSchema
from .client import OnUsage, ask
from .endpoint import Endpoint
from .errors import ContextOverflow, Filtered, ProviderError
from .files import all_files
from .history import Delta, Ending, Entry, File, Prompt, Reply, Request, RequestUsage, Response, digest
from .mend_search import FoundMends, ask_or_mend
from .notes import Notes
from .offer import Change, OfferedTools
from .reply_builder import ReplyBuilder
from .thoughts import separate
from .window import SUMMARY_LEAD, Split, Window, cut, request_size

DEFAULT_PROMPT_TOKENS = 128_000
BYTES_PER_TOKEN = 3  # English has about 4, so this errs towards compacting early
SUMMARISER = "You summarise an assistant's conversation, so that it can go on from your summary alone."
SUMMARISE = (
    "Write the summary now, in at most {words} words. Keep what the user asked for, the facts, names and ids that "
    "were found, what has been done and must not be repeated, and what is left to do."
)


@dataclass(frozen=True)
class Compaction:
    """A step's result when the history is too long: a summary to replace it, and the entries to keep after that."""

    summary: str
    kept: list[Entry]


class ModelStep:
    def __init__(self, endpoint: Endpoint, notes: Notes, silence_seconds: float, on_usage: OnUsage) -> None:
        self._endpoint, self._notes, self._origin = endpoint, notes, endpoint.origin
        self._silence_seconds, self._on_usage = silence_seconds, on_usage
        self._tokens_read = 0  # the input tokens of the last request
        self._token_limit = endpoint.provider.max_prompt_tokens or DEFAULT_PROMPT_TOKENS
        self._limit_name = f"bytes in {self._token_limit} tokens"
        self._too_long: tuple[int, ContextOverflow] | None = (
            None  # the last request's size and error, if it was too long
        )
        self._large_files: FoundMends = []  # left out tentatively, since the request was too long
        self._files_are_blameless = False  # it was too long without any of them
        self.builder = ReplyBuilder(endpoint.wire)
        self.sent = Request("", [])  # the last request that was answered
        self.changes: list[Change] = []  # the changes to requests that this session has not reported before

    def run(self, request: Request) -> Generator[Delta, None, Reply | Compaction]:
        """Yield the reply's text as it arrives, and return the reply, or a compaction that has to come first.

        A tick with no text yields an empty delta.
        """
        try:
            return (yield from self._run(request))
        except ProviderError as error:
            error.host = self._endpoint.host
            raise

    def _run(self, request: Request) -> Generator[Delta, None, Reply | Compaction]:
        offer = OfferedTools(request.tools, self._endpoint)
        for change in offer.changes:
            self._report_once(change)
        request = replace(request, tools=offer.tools)
        recalled = self._notes.recall_replies(self._origin, request.history)
        while True:
            window = Window(self._byte_limit, request)
            history = window.cut_results(recalled)
            try:
                if split := window.split(history):
                    return (yield from self._compact(window, split))
                response = yield from self._ask_or_mend(replace(request, history=history + self.builder.so_far))
            except ContextOverflow:
                continue  # the limit is lower now, or a file is left out
            if reply := self.builder.add(response, is_typed=request.answer_schema is not None):
                reply = replace(reply, text=self._unwrapped(reply.text), calls=tuple(map(offer.restore, reply.calls)))
                self._notes.keep_reply(self._origin, reply)
                return reply

    @property
    def _byte_limit(self) -> int:
        return self._notes.fact(self._origin, self._limit_name) or self._token_limit * BYTES_PER_TOKEN

    def _ask_or_mend(self, request: Request) -> Generator[Delta, None, Response]:
        kept = self._notes.fact_names(self._origin).union(*(mend.names for mend, _ in self._large_files))
        response, found = yield from ask_or_mend(self._ask, self._endpoint, request, kept)
        for mend, refusal in self._large_files + found:
            self._keep(mend, refusal)
        self._large_files = []
        return response

    def _ask(self, request: Request) -> Generator[Delta, None, Response]:
        """Send one request, and update the estimate of how many bytes fit, from a refusal or from the token count."""
        files = all_files(request.history)
        if self._too_long and request_size(request) >= self._too_long[0]:
            if not files:
                remedy = "Nothing more can be left out. Shorten the prompt, the instructions or the tools."
                raise self.builder.failure(self._too_long[1].what, remedy, self._too_long[1].code)
            self._leave_out_largest(files, error := self._too_long[1])
            self._too_long = None
            raise error
        asking = ask(self._endpoint, request, self._silence_seconds, self._note_usage)
        try:
            response = yield from self.builder.stream(asking)
        except ContextOverflow as error:
            self._make_room(request, error)
            raise
        self._too_long, self.sent = None, request
        # A PDF's tokens say nothing of how many bytes of text fit.
        if self._tokens_read > self._token_limit // 2 and all(file.is_picture for file in files):
            fits = request_size(request) * self._token_limit // self._tokens_read
            if fits < self._byte_limit * 0.9:
                self._notes.keep_fact(self._origin, self._limit_name, fits)
        return response

    def _make_room(self, request: Request, error: ContextOverflow) -> None:
        """Prepare the retry of a request that was too long, by leaving out a file or by lowering the byte limit.

        If there is little text, the largest file is left out. If the request is too long without any of the files, they
        all come back.
        """
        size, files = request_size(request), all_files(request.history)
        if files and size < self._byte_limit // 2 and not self._files_are_blameless:
            self._leave_out_largest(files, error)
            return
        if self._large_files and not self._files_are_blameless:
            self._large_files, self._files_are_blameless = [], True
        self._too_long = size, error
        self._notes.keep_fact(self._origin, self._limit_name, min(size, self._byte_limit) * 2 // 3)

    def _leave_out_largest(self, files: list[File], error: ContextOverflow) -> None:
        largest = max(files, key=lambda file: len(file.base64))
        self._large_files.append((mends.leave_out_files([largest], mends.LARGE_FILE), error))

    def _keep(self, mend: mends.Mend, refusal: ProviderError) -> None:
        for name in sorted(mend.names):
            self._notes.keep_fact(self._origin, name, True)
        text = f"{mend.effect}. The provider had {refusal.what.rstrip('. ')}."
        self.changes.append(Change(text, mend.tools, mend.leaves_tools_out))

    def _report_once(self, change: Change) -> None:
        if not self._notes.fact("", name := f"reported {digest(change.text)}"):
            self._notes.keep_fact("", name, True)
            self.changes.append(change)

    def _note_usage(self, usage: RequestUsage, ending: str) -> None:
        self._tokens_read = usage.input
        self._on_usage(usage, ending)

    def _unwrapped(self, text: str) -> str:
        schema = AnswerSchema.of(self.sent.answer_schema)
        return schema.unwrap(text) if schema and self._endpoint.answer_format(self.sent) else text

    def _compact(self, window: Window, split: Split) -> Generator[Delta, None, Compaction]:
        older = mends.mended(Request("", split.older), self._notes.fact_names(self._origin)).history
        transcript, order = window.transcript(older), SUMMARISE.format(words=min(window.summary_room // 10, 2000))
        history: list[Entry] = [Prompt(transcript), Reply("I have read it."), Prompt(order)]
        summary = yield from _summary(self._ask_or_mend(Request(SUMMARISER, history, wants_caching=False)))
        # If the model writes no summary, use the transcript's start and end, or the session would be stuck.
        return Compaction(
            SUMMARY_LEAD + cut(jsontext.well_formed(summary) or transcript, window.summary_room), split.kept
        )


def _summary(asking: Generator[Delta, None, Response]) -> Generator[Delta, None, str]:
    """Wait for a summary without showing its text. Returns "" if the provider gives none."""
    try:
        while True:
            next(asking)
            yield Delta()
    except StopIteration as end:
        response: Response = end.value
        return separate(response.reply.text).text.strip() if response.ending in (Ending.FINISHED, Ending.CUT) else ""
    except Filtered:
        return ""
    finally:
        asking.close()
