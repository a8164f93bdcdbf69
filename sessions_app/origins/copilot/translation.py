"""The Copilot runtime's events as entries of the log. This is the only place where one becomes the other."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from sdk_bridge.copilot import events
from sdk_bridge.copilot.builtin_tools import REFUSED
from sdk_bridge.providers.history import RequestUsage
from sessions_app.engine.log import usage_entry
from sessions_app.models import Entry, Turn

Kind = Entry.Kind
USAGE, STEP_START, TOOL_END = "assistant.usage", "assistant.turn_start", "tool.execution_complete"
RUNTIME_ID = re.compile(r"[0-9a-f-]{36}")
NOTES = {"session.compaction_complete": "compacted", "session.truncation": "truncated"}


def entry_for(
    turn: Turn, type: str, data: dict[str, Any], price: Callable[[RequestUsage], Decimal | None] = lambda usage: None
) -> Entry | None:
    """Return the entry that an event stands for, if any. A missing or malformed field counts as empty."""
    if type == USAGE:
        usage = _usage_in(data)
        return usage_entry(turn, usage.input, usage.output, price(usage))
    if found := _kind_and_data(type, data):
        return Entry.of(turn, found[0], found[1] | ({"sub_agent": True} if "agentId" in data else {}))
    return None


def _kind_and_data(type: str, data: dict[str, Any]) -> tuple[str, dict[str, Any]] | None:
    text = str(data.get("content") or "")
    match type:
        case "assistant.turn_start":
            return Kind.MODEL_REQUEST, {}
        case events.MESSAGE:
            name, asked = data.get("messageId"), data.get("toolRequests")
            uses = [_use(each) for each in asked if isinstance(each, dict)] if isinstance(asked, list) else []
            name = name if isinstance(name, str) and RUNTIME_ID.fullmatch(name) else ""
            return Kind.REPLY, {
                "id": name,
                "text": text,
                "uses": uses,
                "is_remark": data.get("phase") == events.COMMENTARY,
            }
        case events.REASONING if text:
            return Kind.THOUGHTS, {"text": text}
        case "tool.execution_complete":
            body = data.get("result" if (ok := bool(data.get("success"))) else "error")
            output = body.get("content" if ok else "message") if isinstance(body, dict) else body
            is_refusal = not ok and str(output).startswith(REFUSED)  # the runtime gives no other sign of that
            refusal = {"refusal": str(output).removeprefix(REFUSED)} if is_refusal else {}
            return Kind.OUTPUT, {"use": str(data.get("toolCallId")), "ok": ok, "output": output, **refusal}
        case "skill.invoked":
            return Kind.SKILL, {"text": data.get("name")}
        case events.REQUEST_CHANGED:
            return Kind.MEND, {"text": data.get("text")}
        case events.TOOLS_CHANGED:
            return Kind.TOOLS_MEND, {"text": str(data.get("text")), "left_out": bool(data.get("leftOut"))}
    return (Kind.NOTE, {"code": NOTES[type]}) if type in NOTES else None


def _use(asked: dict[str, Any]) -> dict[str, Any]:
    return {"id": str(asked.get("toolCallId")), "name": str(asked.get("name")), "arguments": asked.get("arguments", {})}


def _usage_in(data: dict[str, Any]) -> RequestUsage:
    fields: dict[str, Any] = {}
    for name, default in vars(RequestUsage()).items():
        value = data.get(events.USAGE_KEYS[name], default)
        is_count = isinstance(value, int | float) and 0 <= value < 2**31
        fields[name] = str(value) if isinstance(default, str) else int(value) if is_count else 0
    return RequestUsage(**fields)
