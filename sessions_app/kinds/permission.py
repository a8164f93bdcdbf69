"""A request for approval: of one of our tools, of a runtime's built-in tool, or of a remote agent's."""

import re
from typing import Any

from jsonschema import Draft202012Validator

from sdk_bridge import jsontext
from sdk_bridge.copilot.events import ToolResult
from sdk_bridge.remote import Question
from sessions_app.engine.calls.create import create_next_call
from sessions_app.engine.calls.kind import Answering, CallKind, CallWords, denial
from sessions_app.engine.errors import InvalidInput
from sessions_app.engine.jobs import send_on_commit
from sessions_app.engine.limits import MAX_REASON_CHARACTERS, check_length
from sessions_app.features.remote.caller import pass_on_decision
from sessions_app.features.remote.outbox import announce_progress
from sessions_app.models import Call, TerminalEvent
from sessions_app.signals import approval_requested

LAPSED = (
    "It was approved, but the session was moved before the approval could be used, and it lapsed. "
    "Make the call again if it is still needed."
)
IN_WORDS = re.compile(r"(?P<yes>approve)\.?|deny(?:[\s:,.]+(?P<reason>.*))?", re.IGNORECASE | re.DOTALL)
DECISION = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string", "maxLength": MAX_REASON_CHARACTERS}},
    "required": ["approved"],
    "additionalProperties": False,
}


class PermissionWords(CallWords):
    label, output_label, opening, suffix = "Approval", "Approved with this change", "waits for approval", " (approval)"
    outcomes = "approved", "denied"

    def why(self, call: Call) -> str:
        who = "its session's owner, or an operator," if call.approver == "owner" else "a person"
        return f"It waits for {who} to approve or deny it."


class PermissionAnswering(Answering):
    def interrupt(self, call: Call) -> dict[str, Any] | None:
        if call.approver != "owner":
            return None
        return {
            "reason": "tool_call",
            "message": f"Approve {call.name}?",
            "response_schema": DECISION,
            "metadata": {"name": call.name, "arguments": call.arguments},
        }

    def read_resume(self, call: Call, payload: Any, *, is_cancelled: bool) -> tuple[bool, Any]:
        """Read an approval or a denial from an AG-UI resume.

        Any other field is refused: one who tries to change the arguments must not approve the model's.
        """
        if is_cancelled:
            return False, ""
        if not Draft202012Validator(DECISION).is_valid(payload):
            raise InvalidInput('It must be {"approved": true}, or {"approved": false} with an optional "reason".')
        return payload["approved"], None if payload["approved"] else payload.get("reason", "")

    def in_words(self, call: Call) -> Question | None:
        words = f"Approve {call.name} with {jsontext.dumps(call.arguments)}? Answer approve or deny."
        return Question(str(call.id), words, ("approve", "deny")) if call.approver == "owner" else None

    def read_words(self, call: Call, answer: str) -> tuple[bool, Any]:
        """Read "approve", or "deny" with an optional reason. An approval with a condition is refused."""
        if not (found := IN_WORDS.fullmatch(answer.strip())):
            raise InvalidInput('The answer has to be "approve", "deny", or "deny: " and a reason. It stays open.')
        check_length("reason", reason := found["reason"] or "", MAX_REASON_CHARACTERS)
        return (True, None) if found["yes"] else (False, reason)


class PermissionKind(CallKind):
    name, words = "permission", PermissionWords()
    deadline_setting = "APPROVAL_DEADLINE_SECONDS"
    answering = PermissionAnswering()
    wrong_decision = "{name} waits for an approval. Approve or deny it."
    decisions = frozenset({"approve", "deny"})
    needs_person = True

    def on_open(self, call: Call) -> None:
        call.refresh_from_db(fields=["deadline"])
        send_on_commit(approval_requested, Call, call=call)
        if call.parent_id:  # any other opens as its turn parks, which is announced
            announce_progress(call.turn)

    def once_settled(self, call: Call, event: TerminalEvent) -> None:
        """Open the tool's own call after an approval, or pass any decision on to the remote agent that asked."""
        pass_on_decision(call, event)
        if event.ok and not call.parent_id and call.tool_kind:
            create_next_call(call, call.tool_kind, call.tool_time_limit, event.output and event.output["arguments"])
        announce_progress(call.turn)

    def result(self, call: Call) -> ToolResult:
        """Tell the model of a denial, or of an approval whose tool gave no result."""
        if not call.terminal_event.ok:
            return ToolResult(f"{denial(call)} The tool did not run.", ok=False)
        ended = call.turn.ended_at is not None
        return ToolResult("It was approved, then interrupted. It may have taken effect." if ended else LAPSED, False)
