"""The conversation in a small shape of Layover's own, which no runtime's version changes."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from django.apps import apps
from django.db.models import Prefetch

from sdk_bridge import jsontext

REPLY, TOOL_END, PROMPT = "assistant.message", "tool.execution_complete", "user.message"


@dataclass(frozen=True)
class ToolUse:
    name: str
    arguments: Any
    call_id: UUID | None  # the latest call for it. A built-in tool that did not ask first has none.
    ok: bool | None  # None while it is open
    output: Any


@dataclass(frozen=True)
class Message:
    id: str
    turn_id: UUID
    role: str  # user, assistant or tool
    text: str
    created_at: datetime
    attachments: tuple[Any, ...] = ()
    tool: ToolUse | None = None


def messages_of(turns: Any) -> list[Message]:
    """Of a queryset of one session's turns, in a fixed number of queries."""
    event, call = (apps.get_model("sessions_app", name) for name in ("Event", "Call"))
    events = event.objects.committed().filter(type__in=[REPLY, TOOL_END, PROMPT])
    calls = call.objects.filter(parent=None).select_related("terminal_event").prefetch_related("attachments")
    turns = turns.select_related("session").prefetch_related(
        "attachments", Prefetch("events", events, "told"), Prefetch("calls", calls, "made")
    )
    return [message for turn in turns for message in _of_turn(turn)]


def _of_turn(turn: Any) -> Iterator[Message]:
    if turn.prompt:
        yield Message(f"{turn.id}:prompt", turn.id, "user", turn.prompt, turn.created_at, (*turn.attachments.all(),))
    events = [event for event in turn.told if "agentId" not in event.data]  # not those of a runtime's own sub-agents
    # In a watched session, a prompt may join a turn. In any other, further prompts are Layover's own.
    joined = [each for each in events if each.type == PROMPT and turn.session.remote_id][bool(turn.prompt) :]
    calls, ends = _latest_calls(turn.made), _by_tool_call_id(each for each in events if each.type == TOOL_END)
    for event in events:
        key, text, uses = f"{turn.id}:{event.id}", str(event.data.get("content") or ""), _uses(event)
        if event in joined or (uses and text):
            yield Message(key, turn.id, "assistant" if uses else "user", text, event.created_at)
        for number, use in enumerate(uses):
            call, end = (_next(each[str(use.get("toolCallId"))]) for each in (calls, ends))
            tool = _tool_use(use, call, end, is_over=bool(turn.ended_at))
            files = (*call.attachments.all(),) if call and tool.ok else ()
            yield Message(f"{key}:{number}", turn.id, "tool", "", event.created_at, files, tool)
    if turn.state == "completed":
        yield Message(f"{turn.id}:answer", turn.id, "assistant", jsontext.as_text(turn.output), turn.ended_at)


def _uses(event: Any) -> list[dict[str, Any]]:
    uses = event.data.get("toolRequests") if event.type == REPLY else None
    return [use for use in uses if isinstance(use, dict)] if isinstance(uses, list) else []


def _latest_calls(calls: list[Any]) -> defaultdict[str, deque[Any]]:
    """For each request, the call whose outcome the model reads. A model may use one id several times."""
    latest = defaultdict[str, deque[Any]](deque)
    for call in calls:
        same = latest[str(call.tool_call_id)]
        if same and (same[-1].request_id == call.request_id or (call.builtin and same[-1].builtin) or call.variant):
            same.pop()
        same.append(call)
    return latest


def _by_tool_call_id(ends: Iterator[Any]) -> defaultdict[str, deque[Any]]:
    found = defaultdict[str, deque[Any]](deque)
    for end in ends:
        found[str(end.data.get("toolCallId"))].append(end.data)
    return found


def _next(queue: deque[Any]) -> Any:
    return queue.popleft() if queue else None


def _tool_use(use: dict[str, Any], call: Any, end: Any, *, is_over: bool) -> ToolUse:
    """The call has the outcome, unless it was only an approval for a tool that the runtime ran."""
    result = call and call.result
    ok: bool | None = False if is_over else None
    output = None
    if result and not (call.behaviour.is_approval and result.ok):
        ok, output = result.ok, result.output
    elif end:
        ok = bool(end.get("success"))
        body = end.get("result" if ok else "error")
        output = body.get("content" if ok else "message") if isinstance(body, dict) else body
    arguments = call.arguments if call and call.arguments_changed else use.get("arguments", {})
    return ToolUse(str(use.get("name")), arguments, call and call.id, ok, output)
