"""Judging and recording the requests that reach a callback URL."""

from dataclasses import dataclass

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from sdk_bridge import jsontext
from sdk_bridge.eve.client import is_session_id
from sdk_bridge.remote import Interactions, Outcome
from sessions_app.models import Call, Delegation, Delivery, TerminalEvent, UnknownTokenCount
from sessions_app.models.fields import printable
from sessions_app.redaction import TOKEN, storable, without_secrets

from .interactions import note_interactions
from .rows import lock_session
from .settle import nudge_delegation, settle

ROWS_PER_VERDICT = 25
BODY_CHARACTERS = 8000
STATUS_CHARACTERS = 64
CALL_BY_TOKEN = "SELECT id, session_id, turn_id, parent_id, kind FROM sessions_app_call WHERE token = %s"

Verdict = Delivery.Verdict


@dataclass(frozen=True)
class Received:
    """A request, for the record."""

    body: str
    dialect: str = ""
    status: str = ""


def call_for(token: str) -> Call | None:
    """The call that a token belongs to. A stranger's request is only counted."""
    if TOKEN.fullmatch(token) and (found := list(Call.objects.raw(CALL_BY_TOKEN, [token]))):
        return found[0]
    today = UnknownTokenCount.objects.filter(day=(day := timezone.now().date()))
    if not today.update(count=F("count") + 1):
        UnknownTokenCount.objects.get_or_create(day=day)
        today.update(count=F("count") + 1)
    return None


def deliver(
    call: Call, received: Received, outcome: Outcome, *, suspect: bool = False, session_id: str = ""
) -> Verdict:
    """The event and its record are committed when this returns."""
    usage = outcome.usage.wire() if outcome.usage else None
    if call.kind == Call.Kind.REMOTE:
        with transaction.atomic():
            _learn_session(call, session_id)
            if suspect and Call.objects.filter(pk=call.pk).open().exists():
                _hold(call, outcome)
                return _record(call, received, Verdict.HELD)
    accepted = _delivery(call, received, Verdict.ACCEPTED)
    if settle(
        call, TerminalEvent.Source.CALLBACK, ok=outcome.ok, output=outcome.output, usage=usage, delivery=accepted
    ):
        return Verdict.ACCEPTED
    with transaction.atomic():
        return _record(call, received, _judge(outcome, TerminalEvent.objects.get(call=call)))


def note(call: Call, received: Received, changes: Interactions) -> Verdict:
    with transaction.atomic():
        note_interactions(call, changes)
        return _record(call, received, Verdict.NOTED)


def reject(call: Call, received: Received, reason: str) -> None:
    with transaction.atomic():
        _record(call, received, Verdict.REJECTED, reason)


def _learn_session(call: Call, session_id: str) -> None:
    """The answer to the create request may be late, or lost."""
    lock_session(call.session_id)
    if is_session_id(session_id):
        Delegation.objects.filter(pk=call.pk, remote_session_id="").update(remote_session_id=session_id)


def _hold(call: Call, outcome: Outcome) -> None:
    """The callee's stream has the last word. Repeats of the failure do not start the tries afresh."""
    if Delegation.objects.get(pk=call.pk).held is None:
        nudge_delegation(call.id, held={"error": storable(outcome.output)})


def _judge(outcome: Outcome, winner: TerminalEvent) -> Verdict:
    if winner.cut_short:
        return Verdict.LATE
    if winner.source == TerminalEvent.Source.POLL and not (winner.ok or outcome.ok):
        return Verdict.DUPLICATE  # eve words one failure differently on its stream and in its callback
    ours, theirs = (jsontext.dumps(output, sort_keys=True) for output in (winner.output, storable(outcome.output)))
    return Verdict.DUPLICATE if (winner.ok, ours) == (outcome.ok, theirs) else Verdict.CONFLICT


def _record(call: Call, received: Received, verdict: Verdict, reason: str = "") -> Verdict:
    """Each verdict has a cap of its own, so that a flood of one kind hides no other."""
    lock_session(call.session_id)
    earlier = list(Delivery.objects.filter(call=call, verdict=verdict).values_list("id", flat=True))
    if len(earlier) >= ROWS_PER_VERDICT:
        Delivery.objects.filter(pk=earlier[-1]).update(unrecorded=F("unrecorded") + 1)
    else:  # the first result that lost is kept nowhere else
        whole = not earlier and verdict in (Verdict.CONFLICT, Verdict.LATE)
        _delivery(call, received, verdict, reason, whole=whole).save()
    return verdict


def _delivery(call: Call, received: Received, verdict: Verdict, reason: str = "", *, whole: bool = False) -> Delivery:
    body = without_secrets(received.body)
    return Delivery(
        call_id=call.id,
        verdict=verdict,
        reason=printable(without_secrets(reason)),
        status=printable(without_secrets(received.status)[:STATUS_CHARACTERS]),
        dialect=received.dialect,
        body=printable(body if whole else body[:BODY_CHARACTERS]),
        size=len(body),
    )
