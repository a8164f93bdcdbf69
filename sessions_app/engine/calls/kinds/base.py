"""Every question that the engine, the console and the API may ask about a kind of call, with its usual answer."""

from abc import ABC, abstractmethod
from typing import Any

from django.db.models.functions import Greatest, Now

from sdk_bridge import jsontext
from sdk_bridge.copilot.events import Answer, Decision, ToolResult
from sdk_bridge.remote import Interactions, Question
from sessions_app.engine.callbacks.deliveries import ReceivedResult
from sessions_app.engine.calls.deadlines import deadline_from_now, time_out
from sessions_app.engine.calls.settle import settle
from sessions_app.engine.db.leases import Lease
from sessions_app.engine.jobs.outcomes import Outcome
from sessions_app.engine.wake import RUN_TOOL, wake
from sessions_app.models import Call, Delivery, TerminalEvent


class CallKind(ABC):
    """`call.behaviour` gives the one for a call.

    `when_due`, `due_work`, `decide`, `on_callback` and `on_interactions` take their own locks. `prepare`, `on_open`,
    `at_deadline`, `on_cancel`, `run_again` and `once_settled` run under the session's. The rest only read.
    """

    decisions = frozenset({"resolve"})  # the verbs with which a person may settle it
    is_approval = False  # it ends with a yes or a no to another call
    needs_person = False  # nothing happens until someone decides
    is_wait = True  # its agent's `on_waiting` hears of it
    times_out = True  # its deadline is a failure, which can be put off
    runs_handler = False  # its tool has to have one
    takes_plain_result = False  # on `/result` and `/failure` under its callback URL
    has_child = False  # a child session answers it
    is_for_client = False  # a chat's front end runs it
    answers_its_request = True  # if not, its result is written into the stored journal

    label = "Call"  # beside it on its session's page
    output_label = "Result"  # above what it ended with, if it ended well
    opening_words = "is called"  # after its name, in `layover run`
    ok_word, not_ok_word = "succeeded", "failed"  # its outcome, in the console and the API

    # How it opens.

    @abstractmethod
    def default_seconds(self) -> float:
        """How long it may stay open, unless its tool says."""

    def prepare(self, call: Call) -> None:
        """Set fields of the row, which is about to be inserted. With a `due_at`, it will get to `when_due`.

        `call.arguments` has passed the tool's schema, but is as the model wrote it, without defaults.
        """

    def on_open(self, call: Call) -> None:
        """The row has been inserted, and is not settled."""

    # What may happen while it is open.

    def run(self, lease: Lease[Call]) -> Outcome | None:
        """Do a due call's work, on a worker. Either settle the call, or return an outcome that runs this again."""
        raise NotImplementedError

    def is_safe_to_repeat(self, call: Call) -> bool:
        """Whether `when_due` may run again after its worker died. If not, the outcome is unknown."""
        return True

    def run_again(self, call: Call, actor: str) -> None:
        """Its outcome is unknown, and an operator wants another run."""
        deadline = Greatest("deadline", deadline_from_now(call, call.tool_time_limit))
        call.move(
            Call.State.PENDING,
            due_at=Now(),
            woken_at=None,
            snoozes=0,
            last_error="",
            deadline=deadline,
            tool_idempotent=False,
        )
        wake(RUN_TOOL, call.id)

    def on_callback(self, call: Call, result: ReceivedResult) -> Delivery.Verdict | None:
        """A result has reached its callback URL. Return a verdict to keep that from settling the call."""
        return None

    def on_interactions(self, call: Call, changes: Interactions) -> None:
        """The holder of its callback URL wants a person, or no longer does."""

    def decide(self, call: Call, *, ok: bool, output: Any, actor: str) -> bool:
        """A person approves, denies or resolves it. False if it has ended."""
        return settle(call, TerminalEvent.Source.OPERATOR, ok=ok, output=output, actor=actor)

    def confirm_decision(self, call: Call, give_up_at: float) -> None:
        """After the commit. Raises `Conflict` if it shows by then, on the monotonic clock, that another's counts."""

    def at_deadline(self, call: Call) -> None:
        time_out(call)

    def on_cancel(self, call: Call, actor: str) -> None:
        """Its turn is ending, so this has to settle it."""
        settle(call, TerminalEvent.Source.CANCEL, ok=False, actor=actor)

    # Once it has ended.

    def once_settled(self, call: Call, event: TerminalEvent) -> None:
        """Runs in the transaction that stores the event."""

    @property
    def acts_once_settled(self) -> bool:
        """If it does not, settling takes one round trip to the database, and no transaction around it."""
        return type(self).once_settled is not CallKind.once_settled

    def result(self, call: Call) -> ToolResult:
        """What the model reads."""
        event = call.terminal_event
        if event.cut_short:
            effect = "It had started, so it may have taken effect." if call.started_at else "It never started."
            what = "timed out" if event.source == TerminalEvent.Source.DEADLINE else "was cancelled"
            return ToolResult(f"The call {what}. {effect}", ok=False)
        text = jsontext.as_text(event.output)
        return ToolResult(text) if event.ok else ToolResult(f"The call failed: {text or 'no cause was given.'}", False)

    def answer(self, call: Call, result: ToolResult) -> Answer:
        """What a runtime gets that still has the request open. `result` is cut to fit."""
        if not call.builtin:
            return result
        return Decision(True) if call.terminal_event.ok else Decision(False, denial(call))

    # In a chat.

    def interrupt(self, call: Call) -> dict[str, Any] | None:
        """If its session's owner may answer it: the fields of its AG-UI interrupt, such as `reason` and `message`."""
        return None

    def resumed(self, call: Call, payload: Any, *, is_cancelled: bool) -> tuple[bool, Any]:
        """The `ok` and the output that an answer to that interrupt stands for. Raises `InvalidInput`."""
        raise NotImplementedError

    # For a remote caller, which has only words.

    def in_words(self, call: Call) -> Question | None:
        """If its session's owner may answer it."""
        return None

    def read_words(self, call: Call, answer: str) -> tuple[bool, Any]:
        """The `ok` and the output that an answer to those words stands for. Raises `InvalidInput`."""
        return self.resumed(call, answer, is_cancelled=False)

    # For people.

    @abstractmethod
    def why(self, call: Call) -> str:
        """Why an open call waits, as a sentence."""

    def title(self, call: Call) -> str:
        return call.name

    def subject(self, call: Call) -> list[tuple[str, Any]]:
        """What it waits for, as labelled values, if its arguments do not say."""
        return []

    def takes_changes(self, call: Call) -> bool:
        """Whether a person may change its arguments when they approve it."""
        return False

    def wrong_decision(self, call: Call, verb: str) -> str:
        """The refusal of a verb that is not among its `decisions`."""
        awaited = "an answer" if verb == "answer" else "an approval"
        return f"This {call.kind} call of {call.name} does not wait for {awaited}."


def denial(call: Call) -> str:
    """Why a tool was not allowed to run, for the model."""
    event = call.terminal_event
    if event.source == TerminalEvent.Source.DEADLINE:
        return "The request for approval timed out."
    if event.source == TerminalEvent.Source.CANCEL:
        return "The request for approval was cancelled."
    reason = f" (reason: {jsontext.as_text(event.output)})" if event.output else ""
    return f"The call was denied{reason}."
