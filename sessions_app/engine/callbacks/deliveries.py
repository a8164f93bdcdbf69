"""Giving each request to a callback URL its verdict (accepted, duplicate, conflict, late...), and recording it."""

from uuid import UUID

from django.db import OperationalError
from django.db.models import F
from django.utils import timezone

from sdk_bridge import jsontext
from sdk_bridge.remote import Interactions, Outcome, ReportedUsage
from sessions_app.engine.calls.kind import Received, ReceivedResult
from sessions_app.engine.calls.origin import kind_of
from sessions_app.engine.calls.settle import settle
from sessions_app.engine.db import CALL_BY_TOKEN, is_lock_timeout, limited_transaction, lock_session
from sessions_app.lock_waits import will_retry
from sessions_app.models import Call, Delivery, QueuedResult, TerminalEvent, UnknownTokenCount, printable
from sessions_app.redaction import TOKEN, hide_fingerprinted, storable, without_secrets

ROWS_PER_VERDICT = 25
ROWS_WITH_NEW_CAUSES = 100
BODY_CHARACTERS = 8000
STATUS_CHARACTERS = 64
MOST_QUEUED = 100  # for one call

Verdict = Delivery.Verdict


def call_for(token: str) -> Call | None:
    """Return the call that a token belongs to. A request with an unknown token is only counted."""
    if TOKEN.fullmatch(token) and (found := list(Call.objects.raw(CALL_BY_TOKEN, [token]))):
        hide_fingerprinted(found[0].session_id, vars(found[0])["key_fingerprints"])
        return found[0]
    today = UnknownTokenCount.objects.filter(day=(day := timezone.now().date()))
    if not today.update(count=F("count") + 1):
        UnknownTokenCount.objects.get_or_create(day=day)  # guard: a day's count is created once
        today.update(count=F("count") + 1)
    return None


def deliver(call: Call, result: ReceivedResult) -> Verdict:
    """Settle a call with a result from its callback URL, and return the verdict.

    The event and its record are committed when this returns.

    If the session stays locked, the result is queued instead, and the verdict is "held": its sender may never retry.
    """
    try:
        if getattr(call, "has_queued_results", False):  # guard: queued results come first
            with limited_transaction():
                lock_session(call.session_id)  # guard: queued results are delivered once
                deliver_queued(call)
        return _deliver_now(call, result)
    except OperationalError as error:
        if not is_lock_timeout(error) or will_retry() or QueuedResult.objects.filter(call=call).count() >= MOST_QUEUED:
            raise
    request = vars(result.request) | {"body": without_secrets(result.request.body)}
    usage = result.outcome.usage and vars(result.outcome.usage)
    outcome = vars(result.outcome) | {"output": storable(result.outcome.output), "usage": usage}
    QueuedResult.objects.create(call=call, result=vars(result) | {"request": request, "outcome": outcome})
    return Verdict.HELD


def deliver_queued(call: Call) -> bool:
    """Deliver the call's queued results in their order. False if it has none. The caller holds the session's lock."""
    keys = list(QueuedResult.objects.filter(call=call).values_list("pk", flat=True))
    for key in keys:  # one at a time, since each may have megabytes
        stored = (queued := QueuedResult.objects.get(pk=key)).result
        usage = stored["outcome"]["usage"]
        outcome = Outcome(**stored["outcome"] | {"usage": usage and ReportedUsage(**usage)})
        _deliver_now(call, ReceivedResult(**stored | {"request": Received(**stored["request"]), "outcome": outcome}))
        queued.delete()
    return bool(keys)


def _deliver_now(call: Call, result: ReceivedResult) -> Verdict:
    if verdict := kind_of(call).on_callback(call, result):
        return verdict
    outcome, accepted = result.outcome, new_delivery(call.id, result.request, Verdict.ACCEPTED)
    usage = outcome.usage.wire() if outcome.usage else None
    if settle(
        call, TerminalEvent.Source.CALLBACK, ok=outcome.ok, output=outcome.output, usage=usage, delivery=accepted
    ):
        return Verdict.ACCEPTED
    with limited_transaction():
        return record(call, result.request, verdict_on_loser(outcome, TerminalEvent.objects.get(call=call)))


def note(call: Call, received: Received, *, changes: Interactions | None = None, reason: str = "") -> Verdict:
    """Record a request that ends nothing."""
    with limited_transaction():
        if changes:
            kind_of(call).on_interactions(call, changes)
        return record(call, received, Verdict.NOTED, reason)


def reject(call: Call, received: Received, reason: str, hint: str = "", *, whole: bool = False) -> None:
    with limited_transaction():
        record(call, received, Verdict.REJECTED, reason, hint, whole=whole)


def record(
    call: Call, received: Received, verdict: Verdict, reason: str = "", hint: str = "", *, whole: bool = False
) -> Verdict:
    """Record a request, with its `whole` body or only the start. Call inside a transaction."""
    lock_session(call.session_id)  # guard: a record locks the session
    earlier = list(Delivery.objects.filter(call=call, verdict=verdict).only("reason", "status"))
    first_to_lose = not earlier and verdict in (Verdict.CONFLICT, Verdict.LATE)  # its result is kept nowhere else
    save_or_count(new_delivery(call.id, received, verdict, reason, hint, whole=whole or first_to_lose), earlier)
    return verdict


def save_or_count(delivery: Delivery, earlier: list[Delivery]) -> None:
    """Save a delivery, or only count it if the `earlier` ones have reached their cap. A new cause has a higher cap."""
    alike = [each for each in earlier if (each.reason, each.status) == (delivery.reason, delivery.status)]
    if len(earlier) < (ROWS_PER_VERDICT if alike else ROWS_WITH_NEW_CAUSES):
        delivery.save()
    else:
        Delivery.objects.filter(pk=(alike or earlier)[-1].pk).update(unrecorded=F("unrecorded") + 1)


def verdict_on_loser(outcome: Outcome, winner: TerminalEvent) -> Verdict:
    """Judge a result that came after its call was settled: late, a duplicate or a conflict."""
    if winner.cut_short:
        return Verdict.LATE
    if winner.source == TerminalEvent.Source.POLL and not (winner.ok or outcome.ok):
        return Verdict.DUPLICATE  # a callee may word one failure differently when it is polled
    ours, theirs = (jsontext.dumps(output, sort_keys=True) for output in (winner.output, storable(outcome.output)))
    return Verdict.DUPLICATE if (winner.ok, ours) == (outcome.ok, theirs) else Verdict.CONFLICT


def new_delivery(
    call_id: UUID | None, received: Received, verdict: Verdict, reason: str = "", hint: str = "", *, whole: bool = False
) -> Delivery:
    body = without_secrets(received.body)
    return Delivery(
        call_id=call_id,
        key=received.key,
        event_id=received.event,
        verdict=verdict,
        reason=printable(without_secrets(reason)),
        hint=printable(without_secrets(hint)),
        status=printable(without_secrets(received.status)[:STATUS_CHARACTERS]),
        ok=received.ok,
        dialect=received.dialect,
        body=printable(body if whole else body[:BODY_CHARACTERS]),
        size=len(body),
    )
