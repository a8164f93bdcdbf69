"""An eve session's event stream: reading the first turn's outcome from one, and writing one."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from sdk_bridge.jsontext import as_text
from sdk_bridge.remote import CANCELLED, Outcome, RemoteStatus, ReportedUsage

from .callback import DEFAULT_ERROR, success
from .facts import interactions, listed, within

VERSION = 27

Line = dict[str, Any]


def read_stream(lines: Iterable[Any]) -> RemoteStatus:
    """Return a remote session's status: the first outcome in its stream, or else its interactions so far.

    Later outcomes are ignored, since a failed delivery adds a false failure after the real outcome. A line of eve 1.x
    holds a list of facts, and a line of eve 0.27 is one fact.
    """
    seen, parts, usage = [], {}, ReportedUsage()
    said: Any = ""
    for fact in (within(fact) for line in map(within, lines) for fact in listed(line.get("facts", [line]))):
        seen.append(fact)
        data = within(fact, "data")
        match fact.get("type"), data.get("outcome"):
            case (("usage.recorded" | "step.completed"), _):
                usage += ReportedUsage.parse(data.get("usage")) or ReportedUsage()
            case "content.completed", _:
                parts[as_text(data.get("partId"))] = data.get("value")
            case "message.completed", _:
                said = data.get("message")
            case "result.completed", _:
                said = data.get("result")
            case "turn.settled", "completed":
                reply = _reply([parts.get(as_text(part)) for part in listed(data.get("reply"))])
                return RemoteStatus(success(reply, usage))
            case "session.completed", _:
                return RemoteStatus(success(said, usage))
            case ("turn.settled", "cancelled") | ("turn.cancelled", _):
                return RemoteStatus(Outcome(False, CANCELLED, usage, cancelled=True))
            case (("turn.settled" | "session.ended" | "session.failed"), _):
                error = within(data, "error") or data  # its `details` hold the callee's stack traces
                brief = {key: error.get(key, default) for key, default in DEFAULT_ERROR.items()}
                return RemoteStatus(Outcome(False, brief, usage))
    return RemoteStatus(None, interactions(seen))


def turn_lines(turn_id: str, began: datetime, ended: datetime | None, outcome: Outcome | None) -> list[Line]:
    """Return the stream's lines for one turn that Layover serves. The turn's id is also used as its delivery's id."""
    ids = {"turnId": turn_id, "deliveryId": turn_id}
    lines = [line(began, {"turn.started": {"turnId": turn_id}, "delivery.consumed": ids})]
    if not (ended and outcome):
        return lines
    facts: dict[str, Any] = {"usage.recorded": {"kind": "model", "usage": (outcome.usage or ReportedUsage()).wire()}}
    if outcome.ok:
        kind = "text" if isinstance(outcome.output, str) else "result"
        facts["content.completed"] = {"kind": kind, "partId": turn_id, "phase": "reply", "value": outcome.output}
        end = {"outcome": "completed", "reply": [turn_id]}
    else:
        end = {"outcome": "cancelled"} if outcome.cancelled else {"outcome": "failed", "error": outcome.output}
    facts |= {"turn.settled": {"turnId": turn_id, **end}, "delivery.settled": {**ids, "outcome": "handled"}}
    return [*lines, line(ended, facts)]


def line(at: datetime, facts: dict[str, Any]) -> Line:
    return {"at": at.isoformat(), "facts": [{"type": kind, "data": data} for kind, data in facts.items()]}


def _reply(values: list[Any]) -> Any:
    return "".join(values) if all(isinstance(value, str) for value in values) else values[-1]
