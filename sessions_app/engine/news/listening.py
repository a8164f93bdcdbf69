"""Following a channel. However many followers a process has, they share two threads, which end with the last."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any
from uuid import UUID

from django.db import connection
from django.db.models import Count, Sum

from sessions_app.engine.db.own_connection import own_connection
from sessions_app.models import Session, Turn

from . import mailboxes, over_redis
from .mailboxes import Mailbox

POLL_SECONDS = 2.0
IDS_AT_ONCE = 500

_lock = threading.Lock()
_running: set[str] = set()


@contextmanager
def listening(channel: str, wake: Callable[[], object]) -> Iterator[Mailbox]:
    mailboxes.add(mailbox := Mailbox(channel, wake))
    try:
        _keep_running("layover-stream-poll", _poll_while_followed)
        if address := over_redis.url():
            _keep_running("layover-stream-redis", lambda: over_redis.listen_while_followed(address))
        yield mailbox
    finally:
        mailboxes.remove(mailbox)


def _keep_running(name: str, work: Callable[[], None]) -> None:
    def run() -> None:
        while True:
            work()
            with _lock:  # a follower may have come just as it ended
                if not mailboxes.channels():
                    return _running.remove(name)

    with _lock:
        if name not in _running:
            _running.add(name)
            threading.Thread(target=run, name=name, daemon=True).start()


def _poll_while_followed() -> None:
    """For news that was lost, or never sent. A few queries serve all followers."""
    known: dict[str, list[Any]] = {}
    time.sleep(POLL_SECONDS)
    while channels := mailboxes.channels():
        with own_connection("Polling for streams"):
            found = _stamps(channels)
            for channel in (each for each in channels if each not in known or known[each] != found[each]):
                mailboxes.deliver(channel, None)
            known = {channel: found[channel] for channel in channels}
        time.sleep(POLL_SECONDS)
    connection.close()


def _stamps(channels: set[str]) -> defaultdict[str, list[Any]]:
    """Each changes with all that a follower is told. Every call's end leads to an advance, which raises the fence."""
    stamps, left = defaultdict(list), map(UUID, channels)
    while ids := list(islice(left, IDS_AT_ONCE)):
        roots = Session.objects.filter(pk__in=ids).values_list("pk", "fence", "watch__last_event_at")
        below = Session.objects.filter(root__in=ids).values_list("root").annotate(Sum("fence"), Count("lease_until"))
        turns = Turn.objects.filter(session__in=ids).open().values_list("session", "number", "state")
        for key, *facts in (*roots.annotate(Count("lease_until")), *below, *turns):
            stamps[str(key)].append(facts)
    return stamps
