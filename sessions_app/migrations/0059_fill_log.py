"""Writes each stored session's log from its turns, calls and events, and packs its events into batches.

Each group of sessions commits by itself, so a run that is cut short goes on where it stopped.
"""

import hashlib
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any

from django.core.management.color import no_style
from django.db import migrations
from django.db.models import Exists, OuterRef

from sdk_bridge import jsontext

from ._batches import in_batches

BATCH = 100
PROMPT, REPLY, TOOL_END = "user.message", "assistant.message", "tool.execution_complete"
REFUSED = "Denied by preToolUse hook: "
NOTES = {
    "session.compaction_complete": "compacted",
    "session.truncation": "truncated",
    "layover.gap": "gap",
    "layover.pruned": "pruned",
}


def fill_logs(apps: Any, schema_editor: Any) -> None:
    def rows(model: str) -> Any:
        return apps.get_model("sessions_app", model).objects.using(schema_editor.connection.alias)

    unfilled = rows("Session").filter(~Exists(rows("Entry").filter(session=OuterRef("pk"))))
    in_batches("sessions", unfilled, partial(_fill, rows), BATCH)
    for statement in schema_editor.connection.ops.sequence_reset_sql(no_style(), [rows("EventBatch").model]):
        schema_editor.execute(statement)


def _fill(rows: Any, sessions: Any) -> None:
    remote_ids = dict(sessions.values_list("pk", "remote_id"))
    ours, calls, turns = {"session__in": list(remote_ids)}, defaultdict(list), defaultdict(list)
    kept = set(rows("Checkpoint").filter(**ours).values_list("session", "fence"))
    columns = "id", "turn_id", "kind", "tool_call_id", "builtin", "started_at", "handed_over_at", "created_at"
    for call in rows("Call").filter(**ours).values_list(*columns, "terminal_event__created_at", named=True):
        calls[call.turn_id].append(call)
    columns_of_turn = "id", "session_id", "prompt", "state", "created_at", "ended_at"
    for turn in rows("Turn").filter(**ours).values_list(*columns_of_turn, named=True):
        turns[turn.session_id].append(turn)
    new: dict[str, list[dict[str, Any]]] = defaultdict(list)

    def add(session_id: Any, events: list[Any]) -> None:
        by_turn = defaultdict(list)
        for event in events:
            by_turn[event.turn_id].append(event)
        for turn in turns.pop(session_id, ()):
            entries = _entries(turn, by_turn[turn.id], calls[turn.id], kept, is_watched=bool(remote_ids[session_id]))
            new["Entry"] += [{"session_id": session_id, "turn_id": turn.id, **entry} for entry in entries]
        _pack_events(session_id, events, kept, new)
        new["SeenEvent"] += [
            {"session_id": session_id, "event_id": each.event_id} for each in events if remote_ids[session_id]
        ]

    events = rows("Event").filter(**ours).order_by("session", "id").values_list(named=True)
    for session_id, of_session in groupby(events.iterator(500), key=lambda event: event.session_id):
        add(session_id, list(of_session))
    for session_id in list(turns):
        add(session_id, [])
    for name, found in new.items():
        model = rows(name).model
        rows(name).bulk_create([model(**fields) for fields in found], 500)


def _entries(turn: Any, events: list[Any], calls: list[Any], kept: set[Any], *, is_watched: bool) -> Iterator[Any]:
    """Yield the fields of a turn's entries in their order, in which a call follows the reply that asked for it."""
    yield {"kind": "prompt", "created_at": turn.created_at}
    placed, at, first_used = [], turn.created_at, dict[str, Any]()
    for event, kind, data in _told(turn, events, calls, kept, is_watched=is_watched):
        spent = {name: getattr(event, name) for name in ("input_tokens", "output_tokens", "cost")}
        data |= {"sub_agent": True} if "agentId" in event.data and kind != "usage" else {}
        placed.append(
            (at := max(at, event.created_at), {"kind": kind, "data": data, "created_at": event.created_at, **spent})
        )
        first_used = {use["id"]: at for use in data.get("uses", ())} | first_used
    for call in calls:
        at = max(call.created_at, first_used.get(str(call.tool_call_id), call.created_at))
        placed.append((at, {"kind": "call_opened", "call_id": call.id, "created_at": call.created_at}))
        if ended := call.terminal_event__created_at:
            placed.append((max(at, ended), {"kind": "call_settled", "call_id": call.id, "created_at": ended}))
    yield from (entry for _, entry in sorted(placed, key=lambda each: each[0]))
    if turn.ended_at:
        yield {"kind": "status", "data": {"state": turn.state}, "created_at": turn.ended_at}


def _told(turn: Any, events: list[Any], calls: list[Any], kept: set[Any], *, is_watched: bool) -> Iterator[Any]:
    """Yield each event that is part of the turn's story, with its entry's kind and data."""
    answered = Counter(str(call.tool_call_id) for call in calls if call.kind != "permission")
    cut_short = {call.tool_call_id for call in calls if call.builtin and call.started_at and not call.handed_over_at}
    prompts = [event for event in events if event.type == PROMPT and "agentId" not in event.data and is_watched]
    by_person = [event for event in prompts if not _source(event.data)]
    own = prompts[:1] if prompts and prompts[0].data.get("content") == turn.prompt else by_person[:1]
    names = set()
    for event in events:
        data, text = event.data, str(event.data.get("content") or "")
        use, ok = str(data.get("toolCallId")), bool(data.get("success"))
        if event.type == "assistant.usage":
            yield event, "usage", {}
        elif event.type == "assistant.turn_start":
            yield event, "model_request", {} if is_watched else {"attempt": event.fence}
        elif (turn.session_id, event.fence) not in kept and not (event.type == TOOL_END and use in cut_short):
            continue
        elif event.type == TOOL_END and not answered[use]:
            body = data.get("result" if ok else "error")
            output = body.get("content" if ok else "message") if isinstance(body, dict) else body
            is_refusal = not ok and str(output).startswith(REFUSED)
            refusal = {"refusal": str(output).removeprefix(REFUSED)} if is_refusal else {}
            yield event, "output", {"use": use, "ok": ok, "output": output, **refusal}
        elif event.type == TOOL_END:
            answered[use] -= 1
        elif event.type == REPLY:
            name, asked = data.get("messageId"), data.get("toolRequests")
            is_usable = isinstance(name, str) and re.fullmatch("[0-9a-f-]{36}", name) and name not in names
            names.add(name := name if is_usable else str(event.id))
            uses = [
                {
                    "id": str(each.get("toolCallId")),
                    "name": str(each.get("name")),
                    "arguments": each.get("arguments", {}),
                }
                for each in (asked if isinstance(asked, list) else ())
                if isinstance(each, dict)
            ]
            is_remark = data.get("phase") == "commentary" or (is_watched and "agentId" not in data)
            yield event, "reply", {"id": name, "text": text, "uses": uses, "is_remark": is_remark}
        elif event in prompts and ((source := _source(data)) or not (turn.prompt and event in own)):
            yield event, "prompt", {"id": str(event.id), "text": text, **({"source": source} if source else {})}
        elif event.type in NOTES:
            yield event, "note", {"code": NOTES[event.type]}
        elif found := {
            "assistant.reasoning": text and ("thoughts", {"text": text}),
            "skill.invoked": ("skill", {"text": data.get("name")}),
            "layover.request_changed": ("mend", {"text": data.get("text")}),
            "layover.tools_changed": ("tools_mend", {"text": data.get("text"), "left_out": data.get("leftOut")}),
        }.get(event.type):
            yield event, *found


def _source(data: dict[str, Any]) -> str:
    source = "autopilot" if data.get("isAutopilotContinuation") else data.get("source")
    return source if isinstance(source, str) and source != "user" else ""


def _pack_events(session_id: Any, events: list[Any], kept: set[Any], new: dict[str, list[Any]]) -> None:
    """Add the session's batches and its shared values to `new`. Each event keeps its id."""
    shared: dict[str, bytes] = {}
    for (turn_id, fence, _), group in groupby(
        enumerate(events), key=lambda each: (each[1].turn_id, each[1].fence, each[0] // 1000)
    ):
        items = []
        for _, event in group:
            texts = {
                key: jsontext.dumps(value).encode(errors="backslashreplace")
                for key, value in event.data.items()
                if isinstance(value, str | list | dict)
            }
            large = {key: hashlib.sha256(text).hexdigest() for key, text in texts.items() if len(text) > 2000}
            shared |= {digest: texts[key] for key, digest in large.items()}
            item = {
                "id": event.id,
                "type": event.type,
                "at": event.created_at.isoformat(),
                "in_journal": event.event_id,
            }
            items.append(item | {"data": event.data | dict.fromkeys(large), "shared": large})
        place = {"session_id": session_id, "turn_id": turn_id, "fence": fence, "is_kept": (session_id, fence) in kept}
        packed = zlib.compress(jsontext.dumps_as_ascii(items).encode(), 1)
        new["EventBatch"].append({**place, "id": items[-1]["id"], "last_id": items[-1]["id"], "packed": packed})
    new["SharedValue"] += [
        {"session_id": session_id, "digest": key, "packed": zlib.compress(text, 1)} for key, text in shared.items()
    ]


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("sessions_app", "0058_log")]
    operations = [migrations.RunPython(fill_logs, migrations.RunPython.noop)]
