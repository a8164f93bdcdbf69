"""Layover as the callee: sending a delegated turn's result to its caller until it is taken, and its progress once."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any
from urllib.parse import unquote, urlsplit
from uuid import UUID

from django.db import transaction
from django.db.models.functions import Now

from sdk_bridge.address_policy import AddressPolicy, literal
from sdk_bridge.http import post_guarded
from sdk_bridge.redaction import REDACTED
from sdk_bridge.remote import AfterSending, OutboundPost, Outcome, RemoteError, ReplyTo, ReportedUsage
from sdk_bridge.remote_protocols import PROTOCOLS
from sessions_app.conf import options
from sessions_app.engine.calls.origin import kind_of
from sessions_app.engine.db import Id, Lease, fetch, limited_transaction, release_connection, update_rows
from sessions_app.engine.errors import Conflict
from sessions_app.engine.jobs import Done, Fail, JobError, JobOutcome, Retry
from sessions_app.engine.wake import RELAY, SEND_CALLBACK, wake
from sessions_app.logs import logger
from sessions_app.models import Call, OutboundCallback, Subscription, Turn, printable
from sessions_app.redaction import TOKEN, without_tokens

from .reports import outcome_of

State = OutboundCallback.State
GIVE_UP_AFTER = timedelta(days=1)


def address_policy() -> AddressPolicy:
    own = literal(urlsplit(options().PUBLIC_URL).hostname or "")
    return AddressPolicy(loopback=bool(own and own.is_loopback), hosts=options().CALLBACK_HOSTS)


def post_result(turn: Turn) -> None:
    """Queue a delegated turn's outcome for sending. Call this in the transaction that ends the turn."""
    if (callback := _callback_of(turn)) and (outcome := outcome_of(turn)):
        start_sending(callback.pk, outcome=stored_form(outcome))


def stored_form(outcome: Outcome) -> dict[str, Any]:
    return {**vars(outcome), "usage": (outcome.usage or ReportedUsage()).wire()}


def resend(callback: OutboundCallback | Id) -> None:
    """Send the same outcome again, now, and keep trying for another day."""
    key = fetch(OutboundCallback, callback).pk
    ended = OutboundCallback.objects.filter(pk=key).exclude(state=State.WAITING)  # guard: only a result is sent again
    with limited_transaction():
        if not ended.update(lease_until=None):  # guard: a resend ends the lease
            raise Conflict("Its turn has not ended, so there is nothing to send yet.")
        Subscription.objects.filter(callback=key).update(told="", has_refused=False)
        start_sending(key)


def start_sending(turn_id: Any, **fields: Any) -> None:
    """Make a callback due, whatever its state. If a worker is sending it just now, it is due again after that."""
    schedule: dict[str, Any] = {"due_at": Now(), "woken_at": None, "attempts": 0, "give_up_at": Now() + GIVE_UP_AFTER}
    update_rows(OutboundCallback.objects.filter(pk=turn_id), state=State.SENDING, **schedule, **fields)
    wake(SEND_CALLBACK, turn_id)


def send_result(lease: Lease[OutboundCallback]) -> JobOutcome:
    callback = lease.row
    answer, following = attempt(callback, lambda: _result_post(callback))
    with limited_transaction():
        lease.renew()  # guard: an attempt's record is fenced
        callback.tries.create(dialect=callback.dialects[0], answer=without_secrets_of(answer, callback.url))
    return outcome_after(callback, following)


def attempt(callback: OutboundCallback, post: Callable[[], OutboundPost]) -> tuple[str, AfterSending]:
    """Post once, and return the receiver's answer as text, with what to do next."""
    try:
        reply = _post(post())
        return str(reply), PROTOCOLS[callback.protocol_name].after_sending(reply, callback.attempts)
    except RemoteError as error:
        return str(error), AfterSending.TRY_AGAIN if error.transient else AfterSending.REFUSED
    except Exception as error:
        return repr(error), AfterSending.TRY_AGAIN


def announce_progress(turn: Turn) -> None:
    """Have a turn's new status sent to its caller or its subscribers.

    Call this in the transaction in which the turn begins or parks, or in which its need for a person changes.
    """
    if root_id := turn.session.root_id:  # later, since whoever holds the root's callback may wait for this session
        transaction.on_commit(lambda: _announce_to_subscribers(root_id), robust=True)
    elif not (callback := _callback_of(turn)) or turn.ended_at:
        return
    elif callback.for_subscribers:
        start_sending(callback.pk)
    elif TOKEN.search(callback.url):  # only a Layover has a route for progress, and its tokens have this form
        wake(RELAY, turn.id)


def send_progress(turn_id: Any) -> None:
    """Send the caller a turn's status, if it has changed. There is only one try, so progress may be lost."""
    calls = [call for call in Call.objects.filter(turn=turn_id).open() if kind_of(call).needs_person]
    names = [call.name for call in calls if call.is_approval]
    status = "input_required" if calls else "working"
    message = f"It waits for approval of {', '.join(names)}." if names else "It is working."
    if calls and not names:
        message = "It waits for the answer to a question."
    waiting = OutboundCallback.objects.filter(pk=turn_id, state=State.WAITING)
    # guard: progress is sent when it changes
    if (callback := waiting.first()) and waiting.exclude(relayed=status).update(relayed=status):
        with suppress(RemoteError):
            post = PROTOCOLS[callback.protocol_name].progress_post(_reply_to(callback), status, message)
            _post(post)


def _post(post: OutboundPost) -> Any:
    release_connection()
    return post_guarded(post, address_policy())


def _callback_of(turn: Turn) -> OutboundCallback | None:
    """Return a delegated turn's callback. It is read afresh, since a subscriber may come at any time."""
    return OutboundCallback.objects.filter(pk=turn.pk).first() if getattr(turn, "has_caller", True) else None


def _announce_to_subscribers(session_id: UUID) -> None:
    at_work = Turn.objects.filter(session=session_id, outbound__for_subscribers=True).open().exclude(started_at=None)
    for turn_id in at_work.values_list("pk", flat=True):
        start_sending(turn_id)


def _reply_to(callback: OutboundCallback) -> ReplyTo:
    return ReplyTo(callback.call_id, callback.subagent_name, callback.url)


def _result_post(callback: OutboundCallback) -> OutboundPost:
    outcome = Outcome(**{**callback.outcome, "usage": ReportedUsage.parse(callback.outcome["usage"])})
    protocol = PROTOCOLS[callback.protocol_name]
    return protocol.result_post(_reply_to(callback), callback.dialects[0], str(callback.turn.session_id), outcome)


def outcome_after(callback: OutboundCallback, following: AfterSending) -> JobOutcome:
    """Turn what a receiver's answer means into the job's outcome. The answer itself is among the callback's `tries`."""
    error = JobError(following.name.lower(), "It was not taken.")
    match following:
        case AfterSending.DELIVERED:
            return Done(fields={"state": State.DELIVERED})
        case AfterSending.TRY_NEXT_DIALECT if callback.dialects[1:]:
            return Retry(error, 0, fields={"dialects": callback.dialects[1:]})
        case AfterSending.TRY_AGAIN if OutboundCallback.objects.filter(pk=callback.pk, give_up_at__gt=Now()).exists():
            return Retry(error)
    logger.warning("turn=%s Its result did not reach its caller.", callback.pk)
    return Fail(error, fields={"state": State.GIVEN_UP if following is AfterSending.TRY_AGAIN else State.REFUSED})


def without_secrets_of(answer: str, url: str, *others: str) -> str:
    """Redact a URL's secrets, and the other given ones, from a receiver's answer, which may quote them."""
    parts = urlsplit(url)
    segment = parts.path.rpartition("/")[2]
    for secret in (segment, unquote(segment), parts.query, *others):
        answer = answer.replace(secret, REDACTED) if secret[7:] else answer
    return printable(without_tokens(answer))
