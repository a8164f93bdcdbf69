"""A session's transcript, built from its log. `Session.messages()`, REST and every stream read this."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import Q

from sdk_bridge import jsontext

PROMPT, REPLY, OUTPUT, CALL_OPENED = READ = "prompt", "reply", "output", "call_opened"  # the kinds of entry


@dataclass(frozen=True)
class ToolUse:
    name: str
    arguments: Any
    call_id: UUID | None  # the latest call for it. A built-in tool that did not ask first has none.
    ok: bool | None  # None while it is open
    output: Any


class HiddenToolUse(ToolUse):
    """A tool's use whose output is left out, for an owner."""


@dataclass(frozen=True)
class Message:
    id: str
    turn_id: UUID
    role: str  # user, assistant or tool
    text: str
    created_at: datetime
    attachments: tuple[Any, ...] = ()
    tool: ToolUse | None = None


def messages_of(turns: Any, *, as_owner: bool = False) -> list[Message]:
    """Read the messages of a queryset of one session's turns, in a fixed number of queries.

    With `as_owner`, they have only what the session's owner may see.
    """
    if not (rows := list(turns.exclude(replaced="turn").defer("output_schema", "client_tools"))):
        return []
    session, ours = rows[0].session, {"turn__in": turns.values("pk") if len(rows) > 1 else rows}
    entries = session.entries.filter(**ours, kind__in=READ)
    entries = by_turn(entries.values_list("id", "turn_id", "kind", "data", "call_id", "created_at", named=True))
    calls = {call.id: call for call in session.calls.filter(**ours, parent=None).select_related("terminal_event")}
    files = defaultdict(list)
    for file in session.attachments.filter(Q(**ours) | Q(call__turn__in=ours["turn__in"])):
        files[file.turn_id or file.call_id].append(file)
    messages = (message for turn in rows for message in _of_turn(turn, entries[turn.id], calls, files))
    return list(_for_owner(messages, calls, shows_text(session)) if as_owner else messages)


def by_turn(rows: Iterable[Any]) -> defaultdict[UUID, list[Any]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.turn_id].append(row)
    return groups


def remarks_among(entries: list[Any]) -> set[int]:
    """Return the ids of the replies whose text is shown although it is not their turn's answer."""
    replies = [entry for entry in entries if entry.kind == REPLY]
    last = next((entry for entry in reversed(replies) if not entry.data.get("sub_agent")), None)
    shown = (entry for entry in replies if entry.data.get("uses") or (entry.data.get("is_remark") and entry != last))
    return {entry.id for entry in shown if entry.data["text"]}


def shows_text(session: Any) -> bool:
    """Whether a session's owner may read its prompts and replies. A child's are its call's arguments and result."""
    return not session.parent_call_id or session.parent_call.tool_shown


def _for_owner(messages: Iterable[Message], calls: dict[Any, Any], has_text: bool) -> Iterator[Message]:
    """Leave out the arguments, results and files of tools that are not shown, and the text of such a sub-agent."""
    for message in messages:
        if tool := message.tool:
            call = calls.get(tool.call_id)
            if call and call.name != tool.name:  # the model gave several calls one id
                call = None
            if not (call and call.tool_shown):
                tool = replace(tool, arguments=None)
            if not (call and call.shows_result):
                tool = HiddenToolUse(tool.name, tool.arguments, tool.call_id, tool.ok, None)
                message = replace(message, attachments=())
            yield replace(message, tool=tool)
        elif has_text:
            yield message


@dataclass
class _Use:
    """One tool call of a model's reply, with what has become of it."""

    asked: dict[str, Any]
    calls: list[Any] = field(default_factory=list)
    output: Any = None  # the data of the runtime's record of its result

    def as_tool_use(self, *, is_over: bool) -> ToolUse:
        """Return the use with its outcome.

        That comes from its last call that did more than approve it, or else from the runtime's record.
        """
        call = self.calls[-1] if self.calls else None
        deciding = [each for each in self.calls if not (each.is_approval and each.result and each.result.ok)]
        ending = vars(deciding[-1].result) if deciding and deciding[-1].result else self.output
        ok, output = (ending["ok"], ending["output"]) if ending else (False if is_over else None, None)
        arguments = call.arguments if call and call.arguments_changed else self.asked["arguments"]
        return ToolUse(self.asked["name"], arguments, call and call.id, ok, output)


def _of_turn(turn: Any, entries: list[Any], calls: dict[Any, Any], files: dict[Any, list[Any]]) -> Iterator[Message]:
    if turn.prompt or turn.id in files:
        yield Message(f"{turn.id}:prompt", turn.id, "user", turn.prompt, turn.created_at, (*files[turn.id],))
    entries = [entry for entry in entries if not entry.data.get("sub_agent")]
    uses, remarks = _uses_by_reply(entries, calls), remarks_among(entries)
    taken_names: set[Any] = {""}
    answer_name = "answer"  # the last reply's name instead, if that called no tool
    for entry in (each for each in entries if "text" in each.data and "source" not in each.data):
        if turn.replaced and entry.id > max(uses, default=0):  # what followed its last calls went with its answer
            break
        # A reply has the runtime's id, which its draft has too, unless another reply has taken that.
        name = entry.id if entry.data.get("id", "") in taken_names else entry.data["id"]
        taken_names.add(name)
        if entry.id in remarks or (entry.kind == PROMPT and entry.data["text"]):
            role = "user" if entry.kind == PROMPT else "assistant"
            yield Message(f"{turn.id}:{name}", turn.id, role, entry.data["text"], entry.created_at)
        for number, use in enumerate(uses.get(entry.id, ())):
            tool = use.as_tool_use(is_over=bool(turn.ended_at))
            attached = (*files.get(tool.call_id, ()),) if tool.ok else ()
            yield Message(f"{turn.id}:{name}:{number}", turn.id, "tool", "", entry.created_at, attached, tool)
        if entry.kind != PROMPT:
            answer_name = "answer" if entry.id in uses else name
    if turn.state == "completed" and not turn.replaced:
        yield Message(f"{turn.id}:{answer_name}", turn.id, "assistant", jsontext.as_text(turn.output), turn.ended_at)


def _uses_by_reply(entries: list[Any], calls: dict[Any, Any]) -> dict[int, list[_Use]]:
    """Match calls and outputs to the uses of tools. A model may use an id again, so each goes with the latest use."""
    by_reply: dict[int, list[_Use]] = {}
    by_id: dict[str, _Use] = {}
    by_request: dict[str, _Use] = {}
    for entry in entries:
        for asked in entry.data.get("uses", ()):
            by_id[asked["id"]] = _Use(asked)
            by_reply.setdefault(entry.id, []).append(by_id[asked["id"]])
        if entry.kind == OUTPUT and (use := by_id.get(entry.data["use"])):
            use.output = entry.data
        call = calls.get(entry.call_id)
        is_counted = call and call.turn_id == entry.turn_id and not call.is_superseded
        if call and is_counted and (use := by_id.get(str(call.tool_call_id))):
            by_request.setdefault(call.request_id, use).calls.append(call)
    return by_reply
