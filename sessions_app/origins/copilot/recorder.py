"""Turning an advance's events into entries of the log, and storing each once no crash can undo it."""

import math
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import uuid4

from django.db import transaction
from django.utils import timezone

from sdk_bridge.copilot import events
from sdk_bridge.providers import prices
from sdk_bridge.providers.history import RequestUsage
from sessions_app.agents import Agent
from sessions_app.engine import log
from sessions_app.engine.db import execute, insertions
from sessions_app.features.workspaces.workspace import Workspace
from sessions_app.models import Entry, Session, Turn
from sessions_app.redaction import fingerprints_to_store, storable

from .raw_events import RawEvent, rows_for
from .translation import USAGE, entry_for

Kind = Entry.Kind
# Other ephemeral events are deltas and snapshots of the whole conversation.
KEPT_EPHEMERAL = {USAGE, "session.truncation", *events.BROADCASTS}
JOURNAL_ID = re.compile(rb'"id":"([^"]+)"')
FLUSH_SECONDS = 0.5
REQUEST_FACTOR = 10  # nobody waits for a model request's entry, so its flush may be this many times later


class Recorder:
    """Collects one advance's entries. What the model said is true only with a checkpoint, and is stored with that.

    A model request, its cost and a command's output are true whatever becomes of the advance, and are stored soon.
    """

    def __init__(self, turn: Turn, fence: int) -> None:
        self._turn, self._fence = turn, fence
        self.agent: Agent | None = None  # once it is known. Its provider has the prices.
        self.workspace: Workspace | None = None  # a command's changes are stored with its output
        # The ids of the uses whose calls have their results, so that they need no entry.
        self.answered: set[str] = set()
        self.commands: set[str] = set()  # the ids of the uses that run as commands
        self._entries: list[Entry] = []
        self._events: list[tuple[RawEvent, bool]] = []  # each with whether a secret was taken out
        self._due_at = math.inf

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def add(self, batch: list[events.Event]) -> None:
        for event in (each for each in batch if not each.ephemeral or each.type in KEPT_EPHEMERAL):
            data = storable(event.data)
            self._events.append((RawEvent(event.type, data, timezone.now(), event.id), data is not event.data))
            entry = entry_for(self._turn, event.type, data, self._price)
            if entry and entry.kind == Kind.OUTPUT and entry.data["use"] in self.answered:
                self.answered.remove(entry.data["use"])
            elif entry:
                self._add(entry)

    def flush(self) -> None:
        """Store the entries that need no checkpoint. Call inside a fenced transaction. A rollback loses nothing."""
        uncaptured = self.workspace.uncaptured if self.workspace else ()
        self._store([each for each in self._entries if each.key and each.data.get("use") not in uncaptured])

    def batches(self, piece: bytes | None) -> list[Any]:
        """Return the rows for the raw events, given the checkpoint's piece of the journal, if there is one."""
        return rows_for(self._turn, self._fence, self._listed(piece or b""), is_kept=piece is not None)

    def commit(self, rows: list[Any]) -> None:
        """Store all entries, together with the rows of their checkpoint."""
        self._store(self._entries, *rows)

    def give_up(self) -> None:
        """Store what remains of an advance that reaches no checkpoint. Call inside a fenced transaction."""
        self.flush()
        execute(*insertions(*self.batches(None)))

    def flush_usage(self) -> None:
        """Store only the usage, after the lease or the database is lost. These requests were paid for."""
        log.store_usage(entry for entry in self._entries if entry.kind == Kind.USAGE)

    def put_off(self) -> None:
        self._due_at = time.monotonic() + FLUSH_SECONDS

    def _add(self, entry: Entry) -> None:
        self._entries.append(entry)
        if is_request := entry.kind == Kind.MODEL_REQUEST:
            entry.data["attempt"] = self._fence
        if is_request or entry.kind == Kind.USAGE or entry.data.get("use") in self.commands:
            entry.key = entry.key or uuid4()
            self._due_at = min(self._due_at, time.monotonic() + FLUSH_SECONDS * (REQUEST_FACTOR if is_request else 1))

    def _store(self, entries: list[Entry], *rows: Any) -> None:
        self._store_fingerprints()
        if self.workspace:
            self.workspace.flush()  # guard: a command's files are stored with its result
        execute(*insertions(*entries, *rows))
        stored, self._due_at = set(map(id, entries)), math.inf
        transaction.on_commit(
            partial(setattr, self, "_entries", [each for each in self._entries if id(each) not in stored])
        )

    def _listed(self, piece: bytes) -> Iterator[RawEvent]:
        """Yield the raw events, without the data that can be read from this piece of the journal."""
        in_piece = set(JOURNAL_ID.findall(piece))
        for event, is_redacted in self._events:
            if event.journal_id.encode() not in in_piece:
                yield replace(event, journal_id="")
            else:
                yield event if is_redacted else replace(event, data=None)

    def _store_fingerprints(self) -> None:
        """Let the session's handlers, hooks and callbacks recognise the keys that this advance was given."""
        session = self._turn.session
        if (fingerprints := fingerprints_to_store(session)) != session.key_fingerprints:
            Session.objects.filter(pk=session.pk).update(key_fingerprints=fingerprints)
            transaction.on_commit(partial(setattr, session, "key_fingerprints", fingerprints))

    def _price(self, usage: RequestUsage) -> Decimal | None:
        return prices.cost(self.agent.provider, self.agent.model, usage) if self.agent else None
