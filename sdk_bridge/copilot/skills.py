"""A workaround for skills that the runtime loses when a session is restored in the middle of a step. No I/O.

The runtime sends a skill's text after all the results of its step, and forgets to if it is restored before the last.
"""

import json

LOADED = '<skill-context name="{name}">\nBase directory for this skill: {folder}\n\n{content}\n</skill-context>'


def with_undelivered_skills(journal: bytes) -> bytes:
    """Return the journal with each undelivered skill's text appended to the result of the call that loaded it."""
    if b'"skill.invoked"' not in journal:
        return journal
    lines, calls, results, undelivered = journal.split(b"\n"), {}, {}, {}
    for number, event in enumerate(map(json.loads, lines[:-1])):
        data = event.get("data") or {}
        match event["type"]:
            case "tool.execution_start" if data.get("toolName") == "skill":
                calls[data["toolCallId"]] = str((data.get("arguments") or {}).get("skill")).casefold()
            case "tool.execution_complete" if data["toolCallId"] in calls:
                results[calls.pop(data["toolCallId"])] = number
            case "skill.invoked" if (name := data["name"].casefold()) in results:
                undelivered[results[name]] = data
            case "skill.context_delivered" | "skill.context_delivered_ref":
                undelivered.pop(results.get(str(data.get("source")).removeprefix("skill-").casefold(), -1), None)
    for number, skill in undelivered.items():
        event = json.loads(lines[number])
        text = LOADED.format(name=skill["name"], folder=skill["path"].rpartition("/")[0], content=skill["content"])
        event["data"]["result"]["content"] += f"\n\n{text}"
        lines[number] = json.dumps(event).encode()
    return b"\n".join(lines)
