"""A worker's watchers, in the test's own process."""

import json
import threading
from contextlib import ExitStack
from datetime import timedelta

from django.db import connection
from django.utils import timezone

from sdk_bridge.copilot.watch.controls import Controls
from sessions_app.agents import CopilotServer
from sessions_app.declarations import registry
from sessions_app.engine.db.leases import LeaseLost
from sessions_app.engine.worker import Worker
from sessions_app.models import Entry, EventBatch, Turn
from sessions_app.origins.copilot.raw_events import events_after
from sessions_app.origins.watched.models import WatchedServer
from sessions_app.origins.watched.watcher import Watchers

from .waiting import eventually

UNWRITTEN = ["assistant.usage", "session.usage_record", "system.message"]  # in the log or the journal, but not in both


class Watcher:
    def __init__(self, server, name="prod", **declared):
        self.declaration = CopilotServer(name, **{"address": server.address, "token": server.token} | declared)
        self._stack = ExitStack()

    def __enter__(self):
        self._stack.enter_context(registry.registered(self.declaration))
        self.worker = Worker()
        (sweeper := threading.Thread(target=self._sweep, daemon=True)).start()
        self._stack.callback(self._stop, sweeper)
        return self

    def __exit__(self, *exception):
        self._stack.close()

    @property
    def row(self):
        return WatchedServer.objects.filter(name=self.declaration.name).first()

    def connected(self):
        eventually(lambda: self.row and self.row.is_followed and self.row.heard_at >= self.worker.heartbeat.started_at)
        return self

    def _sweep(self):
        while not self.worker.stopping.is_set():
            self.worker[Watchers].start_due()
            self.worker.stopping.wait(0.1)
        connection.close()

    def _stop(self, sweeper):
        self.worker.stopping.set()
        sweeper.join()
        for thread in self.worker[Watchers].threads.values():
            thread.join()


def turn_of(session, number=1, state="completed"):
    """Waits for that turn of an owner's session to be in that state."""
    remote_id = getattr(session, "session_id", session)
    turns = Turn.objects.filter(session__remote_id=remote_id)
    try:
        return eventually(turns.filter(number=number, state=state).first, 30)
    except AssertionError:
        raise AssertionError(
            f"No {state} turn {number}: {list(turns.values_list('number', 'state', 'error'))}"
        ) from None


def calls_of(turn):
    calls = turn.calls.select_related("terminal_event")
    return [(each.name, each.status, each.terminal_event.output if each.state == "settled" else None) for each in calls]


def check_events(session, server):
    """Layover has each event of the server's own journal once, and all of its usage."""

    def both():
        journal = [json.loads(line) for line in server.written(session.session_id).splitlines()]
        usage = [each["data"]["usage"]["inputTokens"] for each in journal if each["type"] == "session.usage_record"]
        ours = {"session__remote_id": session.session_id}
        events = events_after(EventBatch.objects.filter(**ours), 0)
        ids = sorted(event.journal_id for event in events if event.type not in UNWRITTEN)
        tokens = sorted(Entry.objects.filter(**ours, kind="usage").values_list("input_tokens", flat=True))
        return (ids, tokens), (sorted(each["id"] for each in journal if each["type"] not in UNWRITTEN), sorted(usage))

    try:
        eventually(lambda: (found := both())[0] == found[1], 10)
    finally:
        assert (found := both())[0] == found[1]
    assert sum(found[0][1]) > 0


def page_of(client, turn):
    return client.get(f"/admin/sessions_app/session/{turn.session_id}/change/").text


def die_once(monkeypatch, method, when):
    """The watcher gets no further than just `before` or `after` that request, and another takes over."""
    real, deaths = getattr(Controls, method), []

    def dying(*arguments):
        if deaths:
            return real(*arguments)
        deaths.append(real(*arguments) if when == "after" else None)
        WatchedServer.objects.update(lease_until=timezone.now() - timedelta(seconds=1))
        raise LeaseLost

    monkeypatch.setattr(Controls, method, dying)
    return deaths
