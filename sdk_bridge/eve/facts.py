"""Reading eve's facts: the `{type, data}` events in its streams and its interaction callbacks."""

from typing import Any

from sdk_bridge.jsontext import as_text, value_at
from sdk_bridge.remote import Approval, Interactions


def within(value: Any, *keys: str) -> dict[str, Any]:
    """Return the JSON object at this path of keys, or an empty dict if there is none."""
    found = value_at(value, *keys)
    return found if isinstance(found, dict) else {}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def interactions(facts: Any) -> Interactions:
    opened: dict[str, Approval] = {}
    unanswerable: dict[str, str] = {}
    closed: list[str] = []
    calls: dict[str, dict[str, Any]] = {}
    for fact in map(within, listed(facts)):
        data = within(fact, "data")
        key, request = as_text(data.get("interactionId")), within(data, "request")
        match fact.get("type"):
            case "call.requested":  # a stream names the tool here, and a callback under `origin`
                calls[as_text(data.get("callId"))] = {**within(data, "capability"), "input": data.get("input")}
            case "interaction.opened" if key and request.get("kind") == "approval":
                call = within(data, "origin", "call") or calls.get(as_text(within(data, "subject").get("callId")), {})
                details = {"prompt": request.get("prompt"), "input": call.get("input")}
                opened[key] = Approval(key, as_text(call.get("name")) or "approval", details)
            case "interaction.opened":
                unanswerable[key] = as_text(request.get("prompt") or request.get("kind"))
            case "interaction.settled" if key:
                opened.pop(key, None)
                unanswerable.pop(key, None)
                closed.append(key)
    return Interactions(tuple(opened.values()), tuple(closed), tuple(unanswerable.values()))
