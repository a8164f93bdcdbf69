"""Giving each update that a callee pushes its verdict.

Updates may be lost, repeated or out of order. So only a whole outcome settles the call here. For a result in pieces,
and for a question, the callee is polled, and the poll decides.
"""

from sdk_bridge import jsontext
from sdk_bridge.remote import Update, is_session_id
from sessions_app.engine.callbacks.deliveries import new_delivery, record, verdict_on_loser
from sessions_app.engine.calls.kind import Received
from sessions_app.engine.calls.progress import record_progress
from sessions_app.engine.calls.settle import settle
from sessions_app.engine.db import limited_transaction, lock_session
from sessions_app.engine.errors import InvalidInput
from sessions_app.models import Call, Delegation, Delivery, TerminalEvent
from sessions_app.redaction import storable

from .caller import make_delegation_due

Source = TerminalEvent.Source
Verdict = Delivery.Verdict
MAX_PIECE_CHARACTERS = 32 * 2**20  # of all of one call's pieces together


def take_update(call: Call, received: Received, update: Update) -> Verdict:
    """Judge an update that a callee has pushed, act on it, and commit its delivery.

    Raises `InvalidInput` if it is about another session than the call's.
    """
    with limited_transaction():
        lock_session(call.session_id)  # guard: updates are judged one at a time
        delegation = _checked_delegation(call, update.session_id)
        if winner := TerminalEvent.objects.filter(call=call).first():
            return record(call, received, _verdict_after_end(update, winner))
        if not update.outcome:
            return record(call, received, _take_progress(call, delegation, received, update))
        if delegation.has_succeeded:
            return record(call, received, Verdict.DUPLICATE if update.outcome.ok else Verdict.CONFLICT)
        if update.is_whole:
            delivery = new_delivery(call.id, received, Verdict.ACCEPTED)
            settle(call, Source.CALLBACK, ok=update.outcome.ok, output=update.outcome.output, delivery=delivery)
            return Verdict.ACCEPTED
        _store_piece(delegation, update.piece)
        make_delegation_due(call.id, held={"ok": True})
        return record(call, received, Verdict.HELD)


def _checked_delegation(call: Call, session_id: str) -> Delegation:
    """Return the call's delegation, after checking that the update is about its remote session.

    An update may come before the answer to the dispatch, or that answer may be lost. The first update then names the
    session.
    """
    if not (delegation := Delegation.objects.filter(pk=call.pk).first()):
        raise InvalidInput("This URL is not that of a remote agent's call.")
    known = delegation.remote_session_id
    if not is_session_id(session_id) or known not in ("", session_id):
        raise InvalidInput(f"It is about the task {session_id[:255]!r}, and this URL is for {known or 'another'!r}.")
    if not known:
        Delegation.objects.filter(pk=call.pk, remote_session_id="").update(
            remote_session_id=session_id, calls_back=True
        )
    return delegation


def _verdict_after_end(update: Update, winner: TerminalEvent) -> Verdict:
    if not update.outcome or winner.source not in (Source.CALLBACK, Source.POLL):
        return Verdict.LATE
    if update.is_whole:
        return verdict_on_loser(update.outcome, winner)
    return Verdict.DUPLICATE if winner.ok else Verdict.CONFLICT


def _take_progress(call: Call, delegation: Delegation, received: Received, update: Update) -> Verdict:
    if not update.progress:  # a piece has no number, so a repeat of one cannot be detected
        _store_piece(delegation, update.piece)
        return Verdict.NOTED
    if delegation.has_succeeded or (update.at and delegation.status_at and update.at < delegation.status_at):
        return Verdict.LATE
    if update.is_stalled or call.sub_calls.open().exists():
        make_delegation_due(call.id)
    like = new_delivery(call.id, received, Verdict.NOTED)
    if call.deliveries.filter(verdict=like.verdict, size=like.size, body=like.body).exists():
        return Verdict.DUPLICATE
    if update.at:
        Delegation.objects.filter(pk=call.pk).update(status_at=update.at)
    if update.progress.message:
        record_progress(call, update.progress.status, "", {"message": update.progress.message})
    return Verdict.NOTED


def _store_piece(delegation: Delegation, piece: object) -> None:
    total = len(jsontext.dumps(piece)) + (delegation.pieces.values_list("total", flat=True).last() or 0)
    if total <= MAX_PIECE_CHARACTERS:
        delegation.pieces.create(content=storable(piece), total=total)
