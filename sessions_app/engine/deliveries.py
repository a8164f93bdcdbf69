"""Judging and recording the requests that reach a callback URL."""

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from sdk_bridge import jsontext
from sdk_bridge.eve.callback import Termination
from sessions_app.models import Call, Delivery, TerminalEvent, UnknownTokenCount
from sessions_app.models.fields import printable
from sessions_app.redaction import TOKEN, without_tokens

from .rows import lock_session
from .settle import settle, storable

ROWS_PER_VERDICT = 25
BODY_CHARACTERS = 8000
STATUS_CHARACTERS = 64

Verdict = Delivery.Verdict


def call_for(token: str) -> Call | None:
    """The call that a token belongs to. A stranger's request is only counted."""
    calls = Call.objects.only("id", "session_id", "kind").order_by()
    if TOKEN.fullmatch(token) and (found := calls.filter(token=token)[:1]):
        return found[0]
    today = UnknownTokenCount.objects.filter(day=(day := timezone.now().date()))
    if not today.update(count=F("count") + 1):
        UnknownTokenCount.objects.get_or_create(day=day)
        today.update(count=F("count") + 1)
    return None


def deliver(call: Call, end: Termination, body: str) -> Verdict:
    """The event and its record are committed when this returns."""
    usage = end.usage.wire() if end.usage else None
    with transaction.atomic():
        if settle(call, TerminalEvent.Source.CALLBACK, ok=end.ok, output=end.output, usage=usage):
            _insert(call, Verdict.ACCEPTED, body)
            return Verdict.ACCEPTED
        verdict = _judge(end, TerminalEvent.objects.get(call=call))
        _record(call, verdict, body)
        return verdict


def reject(call: Call, reason: str, body: str = "", status: str = "") -> None:
    with transaction.atomic():
        _record(call, Verdict.REJECTED, body, reason=reason, status=status)


def _judge(end: Termination, winner: TerminalEvent) -> Verdict:
    if winner.cut_short:
        return Verdict.LATE
    ours, theirs = (jsontext.dumps(output, sort_keys=True) for output in (winner.output, storable(end.output)))
    return Verdict.DUPLICATE if (winner.ok, ours) == (end.ok, theirs) else Verdict.CONFLICT


def _record(call: Call, verdict: Verdict, body: str, reason: str = "", status: str = "") -> None:
    """Each verdict has a cap of its own, so that a flood of one kind hides no other."""
    lock_session(call.session_id)
    earlier = list(Delivery.objects.filter(call=call, verdict=verdict).values_list("id", flat=True))
    if len(earlier) >= ROWS_PER_VERDICT:
        Delivery.objects.filter(pk=earlier[-1]).update(unrecorded=F("unrecorded") + 1)
    else:  # the first result that lost is kept nowhere else
        whole = not earlier and verdict in (Verdict.CONFLICT, Verdict.LATE)
        _insert(call, verdict, body, reason, status, whole=whole)


def _insert(
    call: Call, verdict: Verdict, body: str, reason: str = "", status: str = "", *, whole: bool = False
) -> None:
    body = without_tokens(body)
    Delivery.objects.create(
        call=call,
        verdict=verdict,
        reason=printable(without_tokens(reason)),
        status=printable(without_tokens(status)[:STATUS_CHARACTERS]),
        body=printable(body if whole else body[:BODY_CHARACTERS]),
        size=len(body),
    )
