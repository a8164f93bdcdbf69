"""Subscribing to a channel. However many followers a process has, they share two threads, which end with the last."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any
from uuid import UUID

from django.db.models import BooleanField, ExpressionWrapper, OuterRef, Q, Subquery
from django.db.models.functions import Coalesce

from sessions_app.engine.background import BackgroundLoop
from sessions_app.models import Entry, Session, Turn

from . import mailboxes, over_redis
from .mailboxes import Mailbox

POLL_SECONDS = 2.0
IDS_AT_ONCE = 500


class _Poller(BackgroundLoop):
    """Finds changes whose pub/sub message was lost, or never sent. A few queries serve all followers."""

    name, stays_connected = "layover-stream-poll", True
    _known: dict[str, list[Any]] = {}

    def is_needed(self) -> bool:
        return bool(mailboxes.channels())

    def run(self) -> None:
        self.pause()
        super().run()

    def run_round(self) -> None:
        found = _stamps(channels := mailboxes.channels())
        for channel in (each for each in channels if self._known.get(each) != found[each]):
            mailboxes.deliver(channel, None)
        self._known = {channel: found[channel] for channel in channels}

    def pause(self) -> None:
        time.sleep(POLL_SECONDS)


_poller, _subscriber = _Poller(), over_redis.Subscriber()


@contextmanager
def listening(channel: str, wake: Callable[[], object]) -> Iterator[Mailbox]:
    mailboxes.add(mailbox := Mailbox(channel, wake))
    try:
        _poller.start()
        if over_redis.url():
            _subscriber.start()
        yield mailbox
    finally:
        mailboxes.remove(mailbox)


def _stamps(channels: set[str]) -> defaultdict[str, list[Any]]:
    """Return, for each channel, values that change whenever there is something new for its followers."""
    stamps, left = defaultdict(list), map(UUID, channels)
    last_entry = Subquery(Entry.objects.filter(session=OuterRef("pk")).order_by("-id").values("id")[:1])
    while ids := list(islice(left, IDS_AT_ONCE)):
        sessions = Session.objects.filter(Q(pk__in=ids) | Q(root__in=ids)).order_by("pk")
        facts = sessions.values_list(
            Coalesce("root", "pk"), "fence", ExpressionWrapper(Q(lease_until=None), BooleanField()), last_entry
        )
        turns = Turn.objects.filter(session__in=ids).open().values_list("session", "number", "state")
        for key, *values in (*facts, *turns):
            stamps[str(key)].append(values)
    return stamps
