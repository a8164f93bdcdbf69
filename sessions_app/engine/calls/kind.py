"""A kind of call: what the engine does with one, how a session's owner answers it, and what pages say of it."""

from dataclasses import dataclass
from typing import Any

from sdk_bridge import jsontext
from sdk_bridge.copilot.events import ToolResult
from sdk_bridge.remote import Interactions, Outcome, Question
from sessions_app.conf import options
from sessions_app.declarations.tool_sources import RUNS_HANDLER
from sessions_app.engine.db import Lease
from sessions_app.engine.jobs import JobOutcome
from sessions_app.models import Call, Delivery, TerminalEvent
from sessions_app.models.plugins import OUTCOME_WORDS


@dataclass(frozen=True)
class Received:
    """A request to a callback URL, as it is to be recorded."""

    body: str
    dialect: str = ""
    status: str = ""
    ok: bool | None = None
    key: str = ""  # of a keyed event
    event: int | None = None  # the id of that event's row


@dataclass(frozen=True)
class ReceivedResult:
    request: Received
    outcome: Outcome
    suspect: bool = False  # a failure that may be false
    session_id: str = ""  # the sender's own


class CallWords:
    """What the console, the API and `layover run` say of a kind of call."""

    label = "Call"  # beside it on its session's page
    output_label = "Result"  # above what it ended with, if it ended well
    opening = "is called"  # after its name, in `layover run`
    outcomes = "succeeded", "failed"
    suffix = ""  # after its name, in a turn's waterfall
    waiting = "It waits."

    def why(self, call: Call) -> str:
        """Say why an open call waits."""
        return self.waiting

    def subject(self, call: Call) -> list[tuple[str, Any]]:
        """Return what the call waits for, as labelled values, if its arguments do not say."""
        return []


class Answering:
    """How a session's owner is asked about a call, and what their answer means. Each `read` raises `InvalidInput`."""

    def interrupt(self, call: Call) -> dict[str, Any] | None:
        """Return the fields of the call's AG-UI interrupt, such as `reason` and `message`, if the owner may answer."""
        return None

    def read_resume(self, call: Call, payload: Any, *, is_cancelled: bool) -> tuple[bool, Any]:
        """Return the `ok` and the output that an answer to that interrupt stands for."""
        raise NotImplementedError

    def in_words(self, call: Call) -> Question | None:
        """Return the question for a remote caller, which has only words, if the owner may answer."""
        return None

    def read_words(self, call: Call, answer: str) -> tuple[bool, Any]:
        return self.read_resume(call, answer, is_cancelled=False)


class CallKind:
    """What the engine does with a kind of call.

    `prepare`, `on_open`, `at_deadline`, `run_again` and `once_settled` run under the session's lock. `run`, `decide`,
    `on_callback` and `on_interactions` take their own locks. The rest only read.
    """

    name: str  # of up to 16 characters
    words = CallWords()
    answering = Answering()
    decisions = frozenset({"resolve"})  # the verbs with which a person may settle it
    wrong_decision = ""  # the error message for any other verb, with `{name}` for the call's name
    deadline_setting = "TOOL_DEADLINE_SECONDS"  # the setting that has its `default_seconds`
    needs_person = False  # nothing happens until someone decides
    is_wait = True  # opening one runs its agent's `on_waiting`
    times_out = True  # reaching its deadline is a failure, and the deadline can be extended
    starts_at_once = False  # it counts as started when it is opened, though no worker runs it
    runs_handler = False  # its tool must have a handler
    answers_its_request = True  # if not, its result is written into the stored journal

    @classmethod
    def register(cls) -> None:
        KINDS[cls.name], OUTCOME_WORDS[cls.name], RUNS_HANDLER[cls.name] = cls(), cls.words.outcomes, cls.runs_handler

    def default_seconds(self) -> float:
        """Return how long a call may stay open if its tool sets no time limit."""
        return float(getattr(options(), self.deadline_setting))

    def prepare(self, call: Call) -> None:
        """Set fields of the row, which is about to be inserted. With a `due_at`, a worker will `run` it then.

        `call.arguments` has passed the tool's schema, but is as the model wrote it, without defaults.
        """

    def on_open(self, call: Call) -> None:
        """Act on a call that has just been inserted, and is not settled."""

    def run(self, lease: Lease[Call]) -> JobOutcome | None:
        """Do a due call's work, on a worker. Either settle the call, or return an outcome that runs this again."""
        raise NotImplementedError

    def is_safe_to_repeat(self, call: Call) -> bool:
        """Whether `run` may be repeated after its worker died. If not, the outcome is unknown."""
        return True

    def run_again(self, call: Call, actor: str) -> bool:
        """Repeat a call whose outcome is unknown. False leaves it to the engine, which makes it due."""
        return False

    def on_callback(self, call: Call, result: ReceivedResult) -> Delivery.Verdict | None:
        """Look at a result that has reached the call's URL. A verdict keeps it from settling the call."""
        return None

    def on_interactions(self, call: Call, changes: Interactions) -> None:
        """Note that the holder of the call's URL wants a person, or no longer does."""

    def decide(self, call: Call, *, ok: bool, output: Any, actor: str) -> bool | None:
        """Take a person's decision, and return False if the call has ended. None leaves it to `settle`."""
        return None

    def confirm_decision(self, call: Call, give_up_at: float) -> None:
        """Wait for a decision to take effect, and raise `Conflict` if someone else's did instead.

        `give_up_at` is on the monotonic clock.
        """

    def at_deadline(self, call: Call) -> bool:
        """Settle a call whose deadline has passed. False leaves it to time out."""
        return False

    def once_settled(self, call: Call, event: TerminalEvent) -> None:
        """Act on the call's end, in the transaction that stores it."""

    def result(self, call: Call) -> ToolResult:
        """Return what the model reads of a settled call."""
        event = call.terminal_event
        if event.cut_short:
            effect = "It had started, so it may have taken effect." if call.started_at else "It never started."
            what = "timed out" if event.source == TerminalEvent.Source.DEADLINE else "was cancelled"
            return ToolResult(f"The call {what}. {effect}", ok=False)
        text = jsontext.as_text(event.output)
        return ToolResult(text) if event.ok else ToolResult(f"The call failed: {text or 'no cause was given.'}", False)


KINDS: dict[str, CallKind] = {}


def denial(call: Call) -> str:
    """Return the words that tell the model why a tool was not allowed to run."""
    event = call.terminal_event
    if event.source == TerminalEvent.Source.DEADLINE:
        return "The request for approval timed out."
    if event.source == TerminalEvent.Source.CANCEL:
        return "The request for approval was cancelled."
    reason = f" (reason: {jsontext.as_text(event.output)})" if event.output else ""
    return f"The call was denied{reason}."
