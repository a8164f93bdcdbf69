"""Keyed events, and the waits that get them.

An event and a wait each take the key's lock before they look for the other, so neither is missed. Under that lock, an
event is promised to its waits by a delivery for each. Those whose sessions are locked are settled by a later sweep.
If each of them has been cancelled or has timed out by then, the event is offered afresh.
An operator who resolves a wait by hand stands in for its event. That event is late if it still comes.
"""

from collections.abc import Collection
from copy import copy
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any
from uuid import UUID

from django.db.models import Count, Exists, OuterRef, Q, QuerySet, Sum
from django.db.models.functions import Now
from django.utils import timezone

from sdk_bridge import jsontext
from sessions_app.conf import options
from sessions_app.engine import limits
from sessions_app.engine.calls.kind import Received
from sessions_app.engine.calls.settle import settle
from sessions_app.engine.db import (
    SWEEP_LOCK_SECONDS,
    limited_transaction,
    lock_key,
    passing_over_locks,
    run_all,
    skipping_locked,
)
from sessions_app.engine.errors import Conflict
from sessions_app.models import Call, Delivery, KeyedEvent, TerminalEvent, in_seconds
from sessions_app.redaction import storable

from .deliveries import Verdict, new_delivery, save_or_count

DIALECT = "event"
BATCH = 200
BATCH_CHARACTERS = 8 * 2**20  # each wait stores the output
MAX_EARLY_FOR_A_KEY = 100
MAX_EARLY = 100_000
MAX_EARLY_CHARACTERS = 2**30
REJECTIONS_CAPPED_FOR = timedelta(days=1)
HAS_EVENT = Exists(Delivery.objects.filter(call=OuterRef("pk")))  # a condition on a wait's call


def deliver(
    key: str, output: Any = None, *, failed: bool = False, event_id: str | int | UUID | None = None, actor: str = ""
) -> str:
    """Settle every wait that is open on this key with `output`: any JSON value, which is an error if `failed`.

    Returns "accepted", "early" if it is kept for the next wait, "duplicate" if the key has had this `event_id`,
    or "late" if nothing waits because an operator has stood in for it.
    """
    key, event_id = limits.event_key(key), limits.event_id(event_id)
    output = storable(limits.json_value("output", output))
    limits.check_length("output", text := jsontext.dumps(output), limits.MAX_EVENT_CHARACTERS)
    event = KeyedEvent(key=key, event_id=event_id, ok=not failed, output=output, size=len(text), actor=actor)
    with limited_transaction():
        lock_key(key)  # guard: an event locks its key
        repeated = KeyedEvent.objects.filter(key=key, event_id=event_id, event_id__gt="").values_list("pk", flat=True)
        if first := repeated.first():
            return _record_duplicate(replace(_received(event), event=first)).value
        event.expires_at = in_seconds(options().EVENT_SECONDS)
        return _offer(event).value


def reject(received: Received, reason: str, hint: str = "") -> None:
    """Record a request to the events' route that was refused."""
    recent = Delivery.objects.filter(verdict=Verdict.REJECTED, received_at__gt=timezone.now() - REJECTIONS_CAPPED_FOR)
    with limited_transaction():
        # guard: rejected events are counted under a lock
        lock_key("")  # no event has the empty key
        earlier = list(recent.filter(call=None).only("reason", "status"))
        save_or_count(new_delivery(None, received, Verdict.REJECTED, reason, hint), earlier)


def claim_early_event(call: Call) -> None:
    """Settle a wait that is opening with the oldest event that is kept for its key, if any.

    Call inside a transaction.
    """
    lock_key(call.key)  # guard: a wait locks its key
    if event := KeyedEvent.objects.filter(key=call.key, is_claimed=False, expires_at__gt=Now()).first():
        KeyedEvent.objects.filter(pk=event.pk).update(is_claimed=True, output=None)
        Delivery.objects.filter(event=event, call=None).update(call=call)
        _settle(call, event)


def settle_if_owed(call: Call) -> bool:
    """Settle an open wait with the event that is promised to it.

    False if there is none. The caller holds the session's lock.
    """
    event = KeyedEvent.objects.filter(deliveries__call=call).first()
    return event is not None and _settle(call, event)


def settle_owed_waits() -> None:
    run_all(*(partial(_settle_owed, event) for event in KeyedEvent.objects.filter(is_owed=True).defer("output")))


def _settle_owed(event: KeyedEvent) -> None:
    is_moving = True
    while is_moving:
        is_moving = False
        with passing_over_locks(), limited_transaction(SWEEP_LOCK_SECONDS):
            is_moving = _settle_unlocked_waits(event)


def forget_expired_events() -> None:
    expired = KeyedEvent.objects.filter(expires_at__lte=Now(), is_owed=False).order_by("expires_at").values("pk")
    if expired.exists():
        with limited_transaction():
            # guard: expiry skips a locked event
            KeyedEvent.objects.filter(pk__in=skipping_locked(expired)[: 10 * BATCH]).delete()


def _stood_in_for(key: str, first_wait: datetime | None) -> list[UUID]:
    """Return the waits that were resolved by hand, and that this event would otherwise have settled.

    Those were open together with the `first_wait` that is open now. With none open, they are the earliest such group.
    """
    since = timezone.now() - timedelta(seconds=options().EVENT_SECONDS)
    resolved = Call.objects.with_key(key).filter(
        ~HAS_EVENT,
        deadline__gt=since,
        terminal_event__source=TerminalEvent.Source.OPERATOR,
        terminal_event__created_at__gt=first_wait or since,
    )
    waits = list(resolved.order_by().values_list("terminal_event__created_at", "created_at", "pk"))
    first_resolved = min((resolved_at for resolved_at, _, _ in waits), default=since)
    return [wait for _, opened_at, wait in waits if first_wait or opened_at <= first_resolved]


def _offer(event: KeyedEvent) -> Verdict:
    """Promise an event to the waits that are open, or else keep it for the next. The caller holds the key's lock."""
    # guard: a wait is promised one event
    waits = dict(Call.objects.open().with_key(event.key).filter(~HAS_EVENT).values_list("pk", "created_at"))
    too_late_for = [wait for wait in _stood_in_for(event.key, min(waits.values(), default=None)) if wait not in waits]
    event.is_claimed, event.is_owed = bool(waits or too_late_for), bool(waits)
    if not (event.is_claimed or event.pk):
        _check_room(event)
    event.save()
    if waits:
        _record(event, Verdict.ACCEPTED, waits)
        _record(event, Verdict.LATE, too_late_for)
        _settle_unlocked_waits(event)
        return Verdict.ACCEPTED
    if too_late_for:
        _record(event, Verdict.LATE, too_late_for[:1], whole=True)  # its output is kept nowhere else
        _record(event, Verdict.LATE, too_late_for[1:])
        KeyedEvent.objects.filter(pk=event.pk).update(output=None)
        return Verdict.LATE
    _record(event, Verdict.EARLY, [None])
    return Verdict.EARLY


def _record(event: KeyedEvent, verdict: Verdict, waits: Collection[UUID | None], *, whole: bool = False) -> None:
    if not waits:
        return
    pattern = new_delivery(None, _received(event), verdict, whole=whole)
    deliveries = [copy(pattern) for _ in waits]
    for delivery, wait in zip(deliveries, waits, strict=True):
        delivery.call_id = wait
    Delivery.objects.bulk_create(deliveries, BATCH)


def _settle_unlocked_waits(event: KeyedEvent) -> bool:
    """Settle one batch of an event's waits, and return whether another batch is worth trying.

    Call inside a transaction.
    """
    promised = Call.objects.filter(pk__in=Delivery.objects.filter(event=event).values("call"))
    owed, most = promised.open(), min(BATCH, BATCH_CHARACTERS // event.size)
    batch = list(skipping_locked(owed.select_related("session"))[:most])  # guard: an event skips a locked session
    for call in batch:
        _settle(call, event)
    if owed.exists():
        return bool(batch)
    if promised.filter(terminal_event__source=TerminalEvent.Source.EVENT).exists():
        KeyedEvent.objects.filter(pk=event.pk).update(is_owed=False, output=None)
    else:
        _offer_afresh(event, owed)
    return False


def _offer_afresh(event: KeyedEvent, owed: QuerySet[Call]) -> None:
    """Pass on an event whose waits all ended otherwise just as it came. Another sweeper may have seen that first."""
    lock_key(event.key)  # guard: an unused event is offered afresh under its key's lock
    if (unused := KeyedEvent.objects.filter(pk=event.pk, is_owed=True).first()) and not owed.exists():
        promised = Delivery.objects.filter(event=event, verdict=Verdict.ACCEPTED)
        by_hand = promised.filter(call__terminal_event__source=TerminalEvent.Source.OPERATOR).first()
        promised.update(verdict=Verdict.LATE)
        if by_hand:
            whole = new_delivery(by_hand.call_id, _received(unused), Verdict.LATE, whole=True)
            Delivery.objects.filter(pk=by_hand.pk).update(body=whole.body)
            KeyedEvent.objects.filter(pk=event.pk).update(is_owed=False, output=None)
        else:
            _offer(unused)


def _received(event: KeyedEvent) -> Received:
    body = jsontext.dumps({"event_id": event.event_id or None, "output": event.output})
    return Received(body, DIALECT, ok=event.ok, key=event.key, event=event.pk)


def _settle(call: Call, event: KeyedEvent) -> bool:
    return settle(call, TerminalEvent.Source.EVENT, ok=event.ok, output=event.output, actor=event.actor)


def _record_duplicate(received: Received) -> Verdict:
    """Record a repeated event, under the first wait that got the original, if one has."""
    of_event = Delivery.objects.filter(event=received.event)
    earlier = list(of_event.filter(verdict=Verdict.DUPLICATE).only("reason", "status"))
    save_or_count(new_delivery(of_event.values_list("call", flat=True).first(), received, Verdict.DUPLICATE), earlier)
    return Verdict.DUPLICATE


def _check_room(event: KeyedEvent) -> None:
    kept = KeyedEvent.objects.filter(is_claimed=False).aggregate(
        count=Count("key"), of_key=Count("key", filter=Q(key=event.key)), characters=Sum("size", default=0)
    )
    if kept["of_key"] >= MAX_EARLY_FOR_A_KEY:
        limit = f"{MAX_EARLY_FOR_A_KEY} unclaimed events for one key"
    elif kept["count"] >= MAX_EARLY or kept["characters"] + event.size > MAX_EARLY_CHARACTERS:
        limit = f"{MAX_EARLY:,} unclaimed events, or {MAX_EARLY_CHARACTERS:,} characters of them"
    else:
        return
    raise Conflict(f"Nothing waits for this event, and it cannot be kept: the limit is {limit}. Send it again later.")
