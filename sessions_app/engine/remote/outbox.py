"""Layover as the callee: sending a delegated turn's result to its caller until it is taken, and its progress once."""

import logging
from contextlib import suppress
from datetime import timedelta
from typing import Any
from urllib.parse import unquote, urlsplit

from django.db.models.functions import Now

from sdk_bridge.address_policy import AddressPolicy, literal
from sdk_bridge.http import Reply, post_guarded
from sdk_bridge.providers.provider import REDACTED
from sdk_bridge.remote import CANCELLED, AfterSending, OutboundPost, Outcome, RemoteError, ReplyTo, Usage
from sdk_bridge.remote_protocols import PROTOCOLS
from sessions_app.conf import options
from sessions_app.engine.db.fetch import Id, fetch
from sessions_app.engine.db.leases import Lease, back_off
from sessions_app.engine.db.transactions import limited_transaction
from sessions_app.engine.errors import SCHEMA_NOT_FULFILLED, Conflict
from sessions_app.engine.wake import RELAY, SEND_CALLBACK, wake
from sessions_app.models import Call, OutboundCallback, Turn
from sessions_app.models.fields import printable
from sessions_app.models.work import in_seconds
from sessions_app.redaction import TOKEN

logger = logging.getLogger("layover")

State = OutboundCallback.State
GIVE_UP_AFTER = timedelta(days=1)
LONGEST_PAUSE_SECONDS = 600


def address_policy() -> AddressPolicy:
    own = literal(urlsplit(options().PUBLIC_URL).hostname or "")
    return AddressPolicy(loopback=bool(own and own.is_loopback), hosts=options().CALLBACK_HOSTS)


def outcome_of(turn: Turn) -> Outcome | None:
    tokens = turn.usage
    usage = Usage(tokens.input_tokens, tokens.output_tokens)
    match turn.state:
        case Turn.State.COMPLETED:
            return Outcome(True, turn.output, usage)
        case Turn.State.CANCELLED:
            return Outcome(False, CANCELLED, usage, cancelled=True)
        case Turn.State.FAILED:
            code = SCHEMA_NOT_FULFILLED if turn.error.startswith(SCHEMA_NOT_FULFILLED) else "SESSION_FAILED"
            return Outcome(False, {"code": code, "message": turn.error}, usage)
    return None


def post_result(turn: Turn) -> None:
    """Call in the transaction that ends the turn."""
    if hasattr(turn, "outbound") and (outcome := outcome_of(turn)):
        _start_sending(turn.outbound, outcome={**vars(outcome), "usage": (outcome.usage or Usage()).wire()})


def resend(callback: OutboundCallback | Id) -> None:
    """Send the same outcome again, now, and keep trying for another day."""
    ended = OutboundCallback.objects.filter(pk=fetch(OutboundCallback, callback).pk).exclude(state=State.WAITING)
    with limited_transaction():
        if not ended.update(lease_until=None):
            raise Conflict("Its turn has not ended, so there is nothing to send yet.")
        _start_sending(fetch(OutboundCallback, callback))


def send_callback(lease: Lease[OutboundCallback]) -> None:
    callback = lease.row
    try:
        reply = _post(_result_post(callback))
        answer, following = str(reply), PROTOCOLS[callback.protocol_name].after_sending(reply, callback.attempts)
    except RemoteError as error:
        answer, following = str(error), AfterSending.TRY_AGAIN if error.transient else AfterSending.REFUSED
    except Exception as error:
        answer, following = repr(error), AfterSending.TRY_AGAIN
    with limited_transaction():
        lease.write(lease_until=None)
        callback.tries.create(dialect=callback.dialects[0], answer=_without_token(answer, callback.url))
        _move_on(callback, following)


def announce_progress(turn: Turn) -> None:
    """Send progress only to Layover callers: others have no route for it. Their tokens have Layover's form."""
    if hasattr(turn, "outbound") and TOKEN.search(turn.outbound.url):
        wake(RELAY, turn.id)


def send_progress(turn_id: Any) -> None:
    """Tell the caller how things stand, if that has changed. There is one try: progress may be lost."""
    calls = [call for call in Call.objects.filter(turn=turn_id).open() if call.behaviour.needs_person]
    names = [call.name for call in calls if call.behaviour.is_approval]
    status = "input_required" if calls else "working"
    message = f"It waits for approval of {', '.join(names)}." if names else "It is working."
    if calls and not names:
        message = "It waits for the answer to a question."
    waiting = OutboundCallback.objects.filter(pk=turn_id, state=State.WAITING)
    if (callback := waiting.first()) and waiting.exclude(relayed=status).update(relayed=status):
        with suppress(RemoteError):
            _post(PROTOCOLS[callback.protocol_name].progress_post(_reply_to(callback), status, message))


def _start_sending(callback: OutboundCallback, **fields: object) -> None:
    callback.move(State.SENDING, due_at=Now(), woken_at=None, attempts=0, give_up_at=Now() + GIVE_UP_AFTER, **fields)
    wake(SEND_CALLBACK, callback.pk)


def _reply_to(callback: OutboundCallback) -> ReplyTo:
    return ReplyTo(callback.call_id, callback.subagent_name, callback.url)


def _result_post(callback: OutboundCallback) -> OutboundPost:
    outcome = Outcome(**{**callback.outcome, "usage": Usage.parse(callback.outcome["usage"])})
    protocol = PROTOCOLS[callback.protocol_name]
    return protocol.result_post(_reply_to(callback), callback.dialects[0], str(callback.turn.session_id), outcome)


def _post(post: OutboundPost) -> Reply:
    return post_guarded(post.url, post.body, address_policy())


def _move_on(callback: OutboundCallback, following: AfterSending) -> None:
    has_time = OutboundCallback.objects.filter(pk=callback.pk, give_up_at__gt=Now())
    match following:
        case AfterSending.DELIVERED:
            callback.move(State.DELIVERED)
        case AfterSending.TRY_NEXT_DIALECT if callback.dialects[1:]:
            callback.move(State.SENDING, dialects=callback.dialects[1:], due_at=Now())
            wake(SEND_CALLBACK, callback.pk)
        case AfterSending.TRY_AGAIN if has_time.exists():
            callback.move(State.SENDING, due_at=in_seconds(back_off(callback.attempts, LONGEST_PAUSE_SECONDS)))
        case _:
            logger.warning("turn=%s Its result did not reach its caller.", callback.pk)
            callback.move(State.GIVEN_UP if following is AfterSending.TRY_AGAIN else State.REFUSED)


def _without_token(text: str, url: str) -> str:
    segment = urlsplit(url).path.rpartition("/")[2]
    return printable(text.replace(segment, REDACTED).replace(unquote(segment), REDACTED) if segment[7:] else text)
