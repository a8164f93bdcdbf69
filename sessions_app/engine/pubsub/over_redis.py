"""Pub/sub between processes, over Redis.

One thread sends and one listens, so a Redis that is slow or down holds up nobody.
"""

import json
import os
import re
import time
from dataclasses import astuple
from functools import cache, partial
from typing import Any

from celery import current_app

from sessions_app.conf import options
from sessions_app.engine import wake
from sessions_app.engine.background import BackgroundLoop, BackgroundSender
from sessions_app.logs import logger

from . import mailboxes
from .mailboxes import Broadcast, DraftPiece

PREFIX = "layover:news:"
BACKLOG = 2000
REDIS_SECONDS = 2
LOOK_SECONDS = 0.02  # between two checks for followers that have come or gone
PAUSE_SECONDS = 1.0


def url() -> str:
    """Return the URL of the Redis for pub/sub. Empty if messages stay in their process."""
    if wake.is_diverted():
        return ""
    broker = str(current_app.conf.broker_url)
    return options().STREAM_REDIS_URL or (broker if broker.startswith(("redis://", "rediss://")) else "")


def send(address: str, channel: str, broadcast: Broadcast) -> None:
    _sender(os.getpid(), address).put((channel, broadcast))


class Subscriber(BackgroundLoop):
    """Passes Redis's messages on to this process's followers, for as long as it has any."""

    name = "layover-stream-redis"

    def is_needed(self) -> bool:
        return bool(mailboxes.channels() and url())

    def run_round(self) -> None:
        try:
            with _client(url()) as client, client.pubsub() as subscription:
                _listen(subscription)
        except Exception as error:
            _listening_outage.note(error)


def _listen(subscription: Any) -> None:
    subscribed: set[str] = set()
    look_at = 0.0
    while True:
        if time.monotonic() >= look_at:
            if not (wanted := mailboxes.channels()):
                return
            for change, channels in (
                (subscription.subscribe, wanted - subscribed),
                (subscription.unsubscribe, subscribed - wanted),
            ):
                if channels:
                    change(*(PREFIX + channel for channel in channels))
            subscribed, look_at = wanted, time.monotonic() + LOOK_SECONDS
        message = subscription.get_message(timeout=LOOK_SECONDS)
        if message and message["type"] in ("message", "subscribe"):  # a new subscription may have missed a change
            fields = json.loads(message["data"]) if message["type"] == "message" else None
            mailboxes.deliver(message["channel"].decode().removeprefix(PREFIX), fields and DraftPiece(*fields))
            _listening_outage.is_logged = False


@cache
def _sender(pid: int, address: str) -> BackgroundSender[tuple[str, Broadcast]]:
    client, outage = cache(partial(_client, address)), _OutageLog("send to")

    def publish(batch: list[tuple[str, Broadcast]]) -> None:
        try:
            pipeline = client().pipeline(transaction=False)
            for channel, broadcast in batch:
                pipeline.publish(PREFIX + channel, json.dumps(broadcast and astuple(broadcast)))
            pipeline.execute()
            outage.is_logged = False
        except Exception as error:
            outage.note(error)

    return BackgroundSender("layover-news", BACKLOG, publish)


def _client(address: str) -> Any:
    import redis  # a site with no Redis need not load it

    limits = {"socket_timeout": REDIS_SECONDS, "socket_connect_timeout": REDIS_SECONDS, "health_check_interval": 10}
    address = re.sub(r"=CERT_\w+", lambda flag: flag[0].replace("CERT_", "").lower(), address)  # as Celery spells them
    if not options().STREAM_REDIS_URL and isinstance(tls := current_app.conf.broker_use_ssl, dict):
        return redis.Redis.from_url(f"rediss:{address.partition(':')[2]}", **limits, **tls)
    return redis.Redis.from_url(address, **limits)


class _OutageLog:
    """Logs a Redis outage once, however long it lasts, and pauses after each error."""

    def __init__(self, verb: str) -> None:
        self._verb, self.is_logged = verb, False

    def note(self, error: Exception) -> None:
        if not self.is_logged:
            logger.warning("Streams cannot %s Redis (%s). Text comes once it is stored.", self._verb, error)
        self.is_logged = True
        time.sleep(PAUSE_SECONDS)


_listening_outage = _OutageLog("listen to")
