"""Parsing and writing the body of an eve callback, in any of its three dialects."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from sdk_bridge.remote import Interactions, Outcome, ReportedUsage

from .facts import interactions, within

RESERVED_STATUSES = ("notification", "working", "input_required")
DEFAULT_ERROR = {"code": "REMOTE_AGENT_FAILED", "message": "Remote agent failed."}
UNSUPPORTED_KIND = "Unsupported callback kind."
UNSUPPORTED_STATUS = "Unsupported callback event status."
NO_ENVELOPE = (
    'This URL takes {"callId", "subagentName", "event": {"status": "termination", "kind", "output"}}. '
    "An outside job can post any body to /result or /failure under it."
)
NO_PROGRESS = 'This route takes {"callId", "subagentName", "event": {"status": "working", "data"}}.'
NOT_A_TERMINATION = (
    f'The status has to be "termination". Post {", ".join(RESERVED_STATUSES)} to /events under this URL.'
)
NOT_PROGRESS = f"The status has to be one of {', '.join(RESERVED_STATUSES)}."
NO_SUCH_KIND = 'The kind has to be "session.completed" or "session.failed".'
# Matches the error of an eve callee that could not deliver its result, and reports that failure as the result.
FAILED_DELIVERY = re.compile(
    r"callback failed with HTTP|^fetch failed$|aborted due to timeout|notifyTurnCallerStep|fireSessionCallbackStep"
)


class Dialect(StrEnum):
    ENVELOPE = "envelope"  # `event: {status, kind}`
    SESSION = "session"  # flat `session.*`, as in eve 0.27
    TURN = "turn"  # flat `turn.*` with an `outcome`, as in eve 1.x


class InvalidCallback(ValueError):
    """A callback's body is not valid.

    The message is the one that eve's own route gives, and `hint` says what would be valid. `status` is the refused
    event status, if any.
    """

    def __init__(self, message: str, hint: str, status: object = "", dialect: str = "") -> None:
        super().__init__(message)
        self.hint, self.status, self.dialect = hint, status if isinstance(status, str) else "", dialect


@dataclass(frozen=True)
class Callback:
    call_id: str
    subagent_name: str
    session_id: str
    dialect: Dialect


@dataclass(frozen=True)
class Termination(Callback):
    outcome: Outcome
    suspect: bool = False  # the error looks like a failed delivery, so the real result may differ

    def result(self) -> dict[str, Any]:
        """Return the result in the form in which eve gives it to a parent agent."""
        return {
            "kind": "subagent-result",
            "callId": self.call_id,
            "subagentName": self.subagent_name,
            "output": self.outcome.output,
            **({} if self.outcome.ok else {"isError": True}),
            **({"usage": self.outcome.usage.wire()} if self.outcome.usage else {}),
        }

    def wire(self) -> dict[str, Any]:
        names = {"callId": self.call_id, "subagentName": self.subagent_name, "sessionId": self.session_id}
        outcome, usage = self.outcome, (self.outcome.usage or ReportedUsage()).wire()
        payload = {"output" if outcome.ok else "error": outcome.output}
        ending = "completed" if outcome.ok else "failed"
        if self.dialect == Dialect.TURN:
            result = {"kind": "succeeded" if outcome.ok else "failed", **payload}
            details = {"result": {"kind": "cancelled"} if outcome.cancelled else result, "usageDelta": usage}
            return {**names, "kind": f"turn.{ending}", **payload, "outcome": {"kind": "parked", **details}}
        event = {"kind": f"session.{ending}", **payload, **({"usage": usage} if outcome.ok else {})}
        return names | (event if self.dialect == Dialect.SESSION else {"event": {"status": "termination", **event}})


@dataclass(frozen=True)
class Interaction(Callback):
    """A callback that opens or closes the callee's requests to a person, such as approvals."""

    changes: Interactions


@dataclass(frozen=True)
class Notice(Callback):
    """A progress callback, which goes to the route `/events` under a callback URL."""

    status: str
    type: str
    data: Any

    def wire(self) -> dict[str, Any]:
        event = {"status": self.status, "type": self.type, "data": self.data}
        return {"callId": self.call_id, "subagentName": self.subagent_name, "event": event}


def parse_callback(body: Any) -> Termination | Interaction:
    names = _names(body, NO_ENVELOPE)
    if isinstance(event := body.get("event"), dict):
        if event.get("status") != "termination":
            raise InvalidCallback(UNSUPPORTED_STATUS, NOT_A_TERMINATION, event.get("status"), Dialect.ENVELOPE)
        return _session_end(names, Dialect.ENVELOPE, event)
    match body.get("kind"):
        case None:
            raise InvalidCallback("Missing callback event.", NO_ENVELOPE)
        case "turn.completed" | "turn.failed":
            return _turn_end(names, body)
        case "subagent-interaction":
            return Interaction(*names, Dialect.TURN, interactions(body.get("events")))
    return _session_end(names, Dialect.SESSION, body)


def parse_notice(body: Any) -> Notice:
    names = _names(body, NO_PROGRESS)
    if not isinstance(event := body.get("event"), dict):
        raise InvalidCallback("Missing callback event.", NO_PROGRESS)
    kind = event["type"] if isinstance(event.get("type"), str) else ""
    status = event.get("status", "notification" if kind else None)
    if status not in RESERVED_STATUSES:
        more = " A termination goes to the callback URL itself." if status == "termination" else ""
        raise InvalidCallback(UNSUPPORTED_STATUS + more, NOT_PROGRESS, status, Dialect.ENVELOPE)
    return Notice(*names, Dialect.ENVELOPE, status, kind, event.get("data"))


def success(output: Any, usage: ReportedUsage | None) -> Outcome:
    """Return the outcome of a turn that completed. A missing output counts as empty text."""
    return Outcome(True, "" if output is None else output, usage)


def _session_end(names: tuple[str, str, str], dialect: Dialect, event: dict[str, Any]) -> Termination:
    match event.get("kind"):
        case "session.completed":
            return Termination(*names, dialect, success(event.get("output"), ReportedUsage.parse(event.get("usage"))))
        case "session.failed":
            error = event.get("error", DEFAULT_ERROR)
            return Termination(*names, dialect, Outcome(False, error), _blames_delivery(error))
    raise InvalidCallback(UNSUPPORTED_KIND, NO_SUCH_KIND, event.get("status"), dialect)


def _turn_end(names: tuple[str, str, str], body: dict[str, Any]) -> Termination:
    result, usage = within(body, "outcome", "result"), ReportedUsage.parse(within(body, "outcome", "usageDelta"))
    if body["kind"] == "turn.completed":
        return Termination(*names, Dialect.TURN, success(body.get("output", result.get("output")), usage))
    error = body.get("error", result.get("error", DEFAULT_ERROR))
    # After a model's failure the session is parked. A failed delivery ends it.
    suspect = within(body, "outcome").get("kind") != "parked" and _blames_delivery(error)
    outcome = Outcome(False, error, usage, cancelled=result.get("kind") == "cancelled")
    return Termination(*names, Dialect.TURN, outcome, suspect)


def _blames_delivery(error: Any) -> bool:
    message = within(error).get("message")
    return isinstance(message, str) and bool(FAILED_DELIVERY.search(message))


def _names(body: Any, hint: str) -> tuple[str, str, str]:
    if not isinstance(body, dict | list):
        raise InvalidCallback("Expected a JSON object.", hint)
    for key in ("callId", "subagentName"):
        if not isinstance(within(body).get(key), str) or not within(body)[key]:
            raise InvalidCallback(f"Missing callback {key}.", hint)
    fields = within(body)
    session_id = fields.get("sessionId")
    return fields["callId"], fields["subagentName"], session_id if isinstance(session_id, str) else ""
