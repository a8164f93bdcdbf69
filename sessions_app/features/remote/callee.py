"""Layover as the callee: sessions that a remote agent starts, continues and ends."""

from contextlib import suppress

from django.utils import timezone

from sdk_bridge.remote import CallerMessage, Terms
from sessions_app.agents import Agent
from sessions_app.engine import limits, log
from sessions_app.engine.db import fetch, limited_transaction, lock_session
from sessions_app.engine.errors import Conflict
from sessions_app.engine.sessions import cancel, cancel_turn, send_prompt, start_session
from sessions_app.models import Caller, OutboundCallback, Turn


def accept(agent: Agent, identity: str, name: str, terms: Terms, message: CallerMessage) -> Turn:
    """Start a session for a remote caller, and return its first turn.

    A repeated operation returns the same turn, and starts nothing.
    """
    limits.check_schema(message.schema)
    key = limits.senders_key(f"{terms.protocol_name}:{identity}", message.key)
    agreed = {"protocol_name": terms.protocol_name, "protocol": terms.version, "dialects": terms.dialects}
    with limited_transaction():
        session = start_session(agent, message.text, idempotency_key=key)
        fields = {"identity": identity, "name": name, **agreed}
        caller, is_new = Caller.objects.get_or_create(session=session, defaults=fields)
        turn = session.turns.get(number=1)
        if is_new:  # guard: only the first create request adds a callback
            _prepare_reply(caller, turn, message)
    return turn


def follow_up(caller: Caller, message: CallerMessage) -> Turn:
    limits.check_schema(message.schema)
    key = limits.senders_key(caller.identity, message.key)
    with limited_transaction():
        lock_session(caller.session_id)  # guard: a follow-up locks the session
        if key and (turn := Turn.objects.filter(session=caller.session_id, idempotency_key=key).first()):
            return turn
        if fetch(Caller, caller).ended_at:
            raise Conflict("The session has ended.")
        turn = send_prompt(caller.session_id, message.text, idempotency_key=key)
        _prepare_reply(caller, turn, message)
    return turn


def cancel_turns(caller: Caller, turn_id: str | None, *, actor: str) -> None:
    """Cancel the turn with this id, if it is still open. With no id, cancel all that are open."""
    if turn_id is None:
        cancel(caller.session_id, actor=actor)
        return
    for turn in Turn.objects.filter(session=caller.session_id).open():
        if str(turn.id) == turn_id:
            with suppress(Conflict):  # it has just ended
                cancel_turn(turn, actor=actor)


def end(caller: Caller) -> None:
    with limited_transaction():
        cancel(caller.session_id, actor=caller.name)
        Caller.objects.filter(pk=caller.pk, ended_at=None).update(ended_at=timezone.now())  # guard: a session ends once


def _prepare_reply(caller: Caller, turn: Turn, message: CallerMessage) -> None:
    if message.schema:
        Turn.objects.filter(pk=turn.pk).update(output_schema=message.schema)
    if to := message.reply_to:
        callback = OutboundCallback.objects.create(
            turn=turn,
            url=to.url,
            call_id=to.call_id,
            subagent_name=to.subagent_name,
            protocol_name=caller.protocol_name,
            dialects=caller.dialects,
        )
        log.add_words(turn.session_id, callback.host, callback.subagent_name, turn_id=turn.id)
