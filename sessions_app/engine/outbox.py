"""Sending a delegated turn's result, and its progress, to its caller."""

import logging
from contextlib import suppress
from datetime import timedelta
from typing import Any
from urllib.parse import unquote, urlsplit

from django.db import transaction
from django.db.models.functions import Now

from sdk_bridge.addresses import AddressPolicy, literal
from sdk_bridge.eve.callback import UNSUPPORTED_KIND, Dialect, Notice, Termination
from sdk_bridge.eve.stream import CANCELLED
from sdk_bridge.http import Reply, post_guarded
from sdk_bridge.providers.provider import REDACTED
from sdk_bridge.remote import Outcome, RemoteError, Usage
from sessions_app.conf import options
from sessions_app.models import Call, OutboundCallback, Turn
from sessions_app.models.fields import printable
from sessions_app.models.work import in_seconds
from sessions_app.redaction import TOKEN

from .errors import Conflict
from .leases import Lease, back_off, stopping
from .rows import Id, fetch
from .structured import NOT_FULFILLED
from .wake import RELAY, SEND_CALLBACK, wake

logger = logging.getLogger("layover")

State = OutboundCallback.State
PERSISTENCE = timedelta(days=1)
LONGEST_PAUSE_SECONDS = 600
NOT_PENDING_TRIES = 5  # eve answers 404 until it has begun to wait


def address_policy() -> AddressPolicy:
    own = literal(urlsplit(options().PUBLIC_URL).hostname or "")
    return AddressPolicy(loopback=bool(own and own.is_loopback), hosts=options().CALLBACK_HOSTS)


def outcome_of(turn: Turn) -> Outcome | None:
    """For a turn from `with_usage()`."""
    usage = Usage(vars(turn)["input_tokens"], vars(turn)["output_tokens"])
    match turn.state:
        case Turn.State.COMPLETED:
            return Outcome(True, turn.output, usage)
        case Turn.State.CANCELLED:
            return Outcome(False, CANCELLED, usage, cancelled=True)
        case Turn.State.FAILED:
            code = NOT_FULFILLED if turn.error.startswith(NOT_FULFILLED) else "SESSION_FAILED"
            return Outcome(False, {"code": code, "message": turn.error}, usage)
    return None


def post_result(turn: Turn) -> None:
    """Call in the transaction that ends the turn."""
    if hasattr(turn, "outbound") and (outcome := outcome_of(Turn.objects.with_usage().get(pk=turn.pk))):
        _start_sending(turn.outbound, outcome={**vars(outcome), "usage": (outcome.usage or Usage()).wire()})


def resend(callback: OutboundCallback | Id) -> None:
    """Send the same outcome again, now, and keep trying for another day."""
    ended = OutboundCallback.objects.filter(pk=fetch(OutboundCallback, callback).pk).exclude(state=State.WAITING)
    with transaction.atomic():
        if not ended.update(lease_until=None):
            raise Conflict("Its turn has not ended, so there is nothing to send yet.")
        _start_sending(fetch(OutboundCallback, callback))


def send_callback(turn_id: object) -> None:
    if stopping.is_set() or not (lease := Lease.take(OutboundCallback.objects.ready(), turn_id)):
        return
    callback = lease.row
    with lease.renewed():
        try:
            answer: Reply | RemoteError = post_guarded(callback.url, _termination(callback).wire(), address_policy())
        except Exception as error:
            answer = error if isinstance(error, RemoteError) else RemoteError(repr(error), transient=True)
    with transaction.atomic():
        if lease.held().update(lease_until=None):
            callback.tries.create(dialect=callback.dialects[0], answer=_without_token(str(answer), callback.url))
            _judge(callback, answer)


def announce_progress(turn: Turn) -> None:
    """Only a Layover caller has a relay lane, and its tokens give it away."""
    if hasattr(turn, "outbound") and TOKEN.search(turn.outbound.url):
        wake(RELAY, turn.id)


def relay(turn_id: Any) -> None:
    """Tell the caller how things stand, if that has changed. Once: progress may be lost."""
    names = list(Call.objects.filter(turn=turn_id, kind=Call.Kind.PERMISSION).open().values_list("name", flat=True))
    status, message = ("input_required", f"It waits for approval of {', '.join(names)}.") if names else ("working", "")
    waiting = OutboundCallback.objects.filter(pk=turn_id, state=State.WAITING)
    if (callback := waiting.first()) and waiting.exclude(relayed=status).update(relayed=status):
        data = {"message": message or "It is working."}
        notice = Notice(callback.call_id, callback.subagent_name, "", Dialect.ENVELOPE, status, "", data)
        url = urlsplit(callback.url)
        with suppress(RemoteError):
            post_guarded(url._replace(path=f"{url.path}/events").geturl(), notice.wire(), address_policy())


def _start_sending(callback: OutboundCallback, **fields: object) -> None:
    callback.move(State.SENDING, due_at=Now(), woken_at=None, attempts=0, give_up_at=Now() + PERSISTENCE, **fields)
    wake(SEND_CALLBACK, callback.pk)


def _termination(callback: OutboundCallback) -> Termination:
    outcome = Outcome(**{**callback.outcome, "usage": Usage.parse(callback.outcome["usage"])})
    names = callback.call_id, callback.subagent_name, str(callback.turn.session_id)
    return Termination(*names, Dialect(callback.dialects[0]), outcome)


def _judge(callback: OutboundCallback, answer: Reply | RemoteError) -> None:
    if isinstance(answer, Reply):
        if answer.ok:
            return callback.move(State.DELIVERED)
        if answer.error == UNSUPPORTED_KIND and callback.dialects[1:]:
            callback.move(State.SENDING, dialects=callback.dialects[1:], due_at=Now())
            return wake(SEND_CALLBACK, callback.pk)
        transient = answer.refusal().transient or (answer.status == 404 and callback.attempts < NOT_PENDING_TRIES)
    else:
        transient = answer.transient
    if transient and OutboundCallback.objects.filter(pk=callback.pk, give_up_at__gt=Now()).exists():
        return callback.move(State.SENDING, due_at=in_seconds(back_off(callback.attempts, LONGEST_PAUSE_SECONDS)))
    logger.warning("turn=%s Its result did not reach its caller.", callback.pk)
    return callback.move(State.GIVEN_UP if transient else State.REFUSED)


def _without_token(text: str, url: str) -> str:
    segment = urlsplit(url).path.rpartition("/")[2]
    return printable(text.replace(segment, REDACTED).replace(unquote(segment), REDACTED) if segment[7:] else text)
