"""A session's notes: state about its provider that the runtime's journal has no place for.

Notes are append-only JSON lines. Each names its origin, such as a provider's model, and applies only to that origin.
"""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from sdk_bridge import jsontext

from .history import Entry, Json, Reply, digest


class Notes:
    def __init__(self, content: bytes = b"") -> None:
        self._replies: defaultdict[str, list[Json]] = defaultdict(list)
        self._facts: dict[tuple[str, str], Any] = {}
        self._unsaved: list[Json] = []
        for line in content.splitlines():
            self._apply(jsontext.loads(line.decode()))

    def take_unsaved(self) -> bytes:
        unsaved, self._unsaved = self._unsaved, []
        return "".join(f"{jsontext.dumps(note)}\n" for note in unsaved).encode()

    def keep_reply(self, origin: str, reply: Reply) -> None:
        self._add({"origin": origin, "reply": _fingerprint(reply), "items": reply.items})

    def recall_replies(self, origin: str, history: list[Entry]) -> list[Entry]:
        """Return the history with each reply from this origin as its provider sent it.

        Replies with the same fingerprint are matched to their notes from the newest backwards.
        """
        seen: defaultdict[str, int] = defaultdict(int)
        recalled = list(history)
        for index, entry in reversed(list(enumerate(history))):
            if isinstance(entry, Reply):
                seen[fingerprint := _fingerprint(entry)] += 1
                notes = self._replies.get(fingerprint, [])
                if len(notes) >= seen[fingerprint] and (note := notes[-seen[fingerprint]])["origin"] == origin:
                    recalled[index] = replace(entry, items=note["items"])
        return recalled

    def keep_fact(self, origin: str, name: str, value: Any) -> None:
        self._add({"origin": origin, "fact": name, "value": value})

    def fact(self, origin: str, name: str) -> Any:
        return self._facts.get((origin, name))

    def fact_names(self, origin: str) -> frozenset[str]:
        return frozenset(name for of, name in self._facts if of == origin)

    def _add(self, note: Json) -> None:
        self._unsaved.append(note)
        self._apply(note)

    def _apply(self, note: Json) -> None:
        if "reply" in note:
            self._replies[note["reply"]].append(note)
        elif "fact" in note:
            self._facts[note["origin"], note["fact"]] = note["value"]


def _fingerprint(reply: Reply) -> str:
    """Hash the parts of a reply that the runtime returns unchanged: its calls' ids and names, or else its text.

    The runtime rewrites a call's arguments.
    """
    facts = [[call.id, call.name] for call in reply.calls] or jsontext.well_formed(reply.text).strip()
    return digest(facts)
