"""Layover as the callee: sessions that a remote agent starts, continues and ends."""

from django.db import transaction
from django.utils import timezone

from sdk_bridge.eve.requests import Message, Terms
from sessions_app.agents import Agent
from sessions_app.models import Caller, OutboundCallback, Turn

from . import inputs, structured
from .errors import Conflict
from .rows import fetch, lock_session
from .sessions import cancel, send_prompt, start_session


def accept(agent: Agent, identity: str, name: str, terms: Terms, message: Message) -> Turn:
    """A repeated operation returns its first turn, and starts nothing."""
    structured.check_schema(message.schema)
    with transaction.atomic():
        session = start_session(agent, message.text, idempotency_key=inputs.key_of(f"eve:{identity}", message.key))
        fields = {"identity": identity, "name": name, "protocol": terms.protocol, "dialects": terms.dialects}
        caller, is_new = Caller.objects.get_or_create(session=session, defaults=fields)
        turn = session.turns.get(number=1)
        if is_new:
            _owe(caller, turn, message)
    return turn


def follow_up(caller: Caller, message: Message) -> Turn:
    structured.check_schema(message.schema)
    key = inputs.key_of(caller.identity, message.key)
    with transaction.atomic():
        lock_session(caller.session_id)
        if key and (turn := Turn.objects.filter(session=caller.session_id, idempotency_key=key).first()):
            return turn
        if fetch(Caller, caller).ended_at:
            raise Conflict("The session has ended.")
        turn = send_prompt(caller.session_id, message.text, idempotency_key=key)
        _owe(caller, turn, message)
    return turn


def end(caller: Caller) -> None:
    with transaction.atomic():
        cancel(caller.session_id, actor=caller.name)
        Caller.objects.filter(pk=caller.pk, ended_at=None).update(ended_at=timezone.now())


def _owe(caller: Caller, turn: Turn, message: Message) -> None:
    if message.schema:
        Turn.objects.filter(pk=turn.pk).update(output_schema=message.schema)
    if to := message.reply_to:
        OutboundCallback.objects.create(
            turn=turn, url=to.url, call_id=to.call_id, subagent_name=to.subagent_name, dialects=caller.dialects
        )
