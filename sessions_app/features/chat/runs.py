"""Applying a chat run's request to its thread's session. Only what is new is applied, so a repeat does nothing."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, cast
from uuid import UUID

from django.core.exceptions import ValidationError

from sdk_bridge import jsontext
from sessions_app.agents import Agent, Attachment
from sessions_app.engine import files, limits
from sessions_app.engine.calls.decisions import decide_in_time
from sessions_app.engine.calls.origin import AdvancedOrigin, kind_of, origin_of
from sessions_app.engine.db import limited_transaction
from sessions_app.engine.errors import Conflict, InvalidInput
from sessions_app.engine.sessions import add_or_find_turn, cancel, start_or_find_session
from sessions_app.models import Call, Session, TerminalEvent, Turn, messages_of

STORED_PROMPT = re.compile(r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}):prompt")
NOT_RUN = "The front end sent a new message, and no result for this call."


@dataclass(frozen=True)
class UserMessage:
    id: str
    text: str
    attachments: Sequence[Attachment]
    field: str  # its path in the request, for error messages


@dataclass(frozen=True)
class Redo:
    """An Edit or a Regenerate: a stored prompt that a front end sends as its last one. An Edit has changed it."""

    turn_id: UUID
    message: UserMessage  # its attachments are those that were added
    kept_files: list[UUID]
    is_unanswered: bool  # the front end has dropped the answer, as it does for Regenerate
    last_shown: UUID | None = None  # the turn of the last prompt that the front end had, if it says


@dataclass(frozen=True)
class Resume:
    interrupt_id: str
    payload: Any
    is_cancelled: bool


@dataclass(frozen=True)
class ChatRequest:
    thread_id: str
    message: UserMessage | None  # the thread's last message, which need not be new
    tools: list[dict[str, Any]]
    results: dict[str, tuple[bool, str]]  # by the id of a tool call. Only those of open client calls count.
    resume: list[Resume]
    redo: Redo | None = None


def take_run(
    agent: Agent,
    user: Any,
    request: ChatRequest,
    metadata: Callable[[], dict[str, Any]],
    check_owner: Callable[[Session], None],
) -> list[Turn]:
    """Apply a run's request, and return the turns to follow.

    There are none if the thread has no session. The whole request is checked before anything changes.

    `metadata` gives that of a new session. `check_owner` raises if the user may no longer add to an earlier one.
    """
    key, session = _key_of(request.thread_id), session_of(agent, user, request.thread_id)
    turns = list(session.turns.open()) if session else []
    if request.redo and (redone := _redo(session, request.redo, request.tools, user, check_owner)):
        return [redone]
    message = request.message if request.message and _is_new(request.message, session) else None
    if message:
        with naming(message.field):
            limits.check_prompt(message.text, limits.attachments(message.attachments))
        message = replace(message, attachments=files.read(message.attachments))
    decisions = [_decision(session, number, each) for number, each in enumerate(request.resume)]
    if len({call.pk for call, _, _ in decisions}) < len(decisions):
        raise InvalidInput("resume: It answers one interrupt twice.")
    decisions += _client_results(turns, request, is_last_chance=bool(message))
    if session and (message or decisions):
        check_owner(session)
    for call, ok, output in decisions:
        with suppress(Conflict):  # it has ended, as it has when a run is repeated
            decide_in_time(call, user.get_username(), ok=ok, output=output)
    if message:
        with limited_transaction():
            turn, is_new = _add_turn(session, message) if session else _start(agent, user, key, message, metadata())
            if is_new and request.tools:
                Turn.objects.filter(pk=turn.pk).update(client_tools=request.tools)
        return [*(each for each in turns if each != turn), turn]
    return turns or turns_to_follow(session)


def overruled(agent: Agent, user: Any, request: ChatRequest) -> str:
    """Say which of a taken run's answers came after their calls had ended in another way. Empty if none did."""
    session = session_of(agent, user, request.thread_id) if request.resume else None
    sentences = []
    for call, ok, output in (_decision(session, number, each) for number, each in enumerate(request.resume)):
        event = TerminalEvent.objects.filter(call=call).first()
        if not event or event.cut_short:
            sentences.append(f"Your answer came too late: {call.name} had timed out or been cancelled.")
        elif event.ok != ok or (not call.is_approval and event.output != output):
            sentences.append(f"Your answer came too late: {call.name} had already been {event.outcome}.")
    return " ".join(sentences)


def session_of(agent: Agent, user: Any, thread_id: str) -> Session | None:
    threads = Session.objects.exclude(idempotency_key="").filter(agent=agent.name, owner=user.pk)
    return threads.filter(idempotency_key=limits.owners_key(limits.owner_id(user.pk), _key_of(thread_id))).first()


def turns_to_follow(session: Session | None) -> list[Turn]:
    """Return the thread's open turns, or else its latest."""
    return (list(session.turns.open()) or [session.turns.latest("number")]) if session else []


def _key_of(front_end_id: str) -> str:
    """Return the idempotency key for a thread's id or a message's."""
    return limits.senders_key("chat", front_end_id)


def _redo(
    session: Session | None, redo: Redo, tools: list[dict[str, Any]], user: Any, check_owner: Callable[[Session], None]
) -> Turn | None:
    """Start the turn of an Edit or a Regenerate. Returns None for a run that only joins the thread's open turns."""
    if not (session and (old := session.turns.filter(pk=redo.turn_id).first())):
        raise Conflict("That message is no longer stored. Send it as a new message.")
    message, stored = redo.message, list(old.attachments.all())
    kept = [file for file in stored if file.pk in redo.kept_files]
    is_edited = message.text != jsontext.well_formed(old.prompt) or kept != stored or bool(message.attachments)
    turns = list(session.turns.open())
    if not (is_edited or redo.is_unanswered):
        if turns:
            return None
        raise Conflict("Nothing new was sent. To change an earlier message, send it without those that follow it.")
    check_owner(session)
    if redo.last_shown and _has_prompts_after(session, redo.last_shown):
        raise Conflict("The conversation has gone on elsewhere, so nothing was taken back. This is how it is now.")
    if _client_calls(turns):  # the front end has dropped them, and would run them again if they were still open
        cancel(session, actor=user.get_username())
    elif old in turns and not is_edited:
        return None
    if is_edited:
        with naming(message.field):
            attachments = files.read([*map(files.ReadAttachment, kept), *message.attachments])
            limits.check_prompt(message.text, attachments)
    with limited_transaction():
        origin = cast(AdvancedOrigin, origin_of(session))
        turn = origin.edit_prompt(old, message.text, attachments) if is_edited else origin.regenerate(old)
        Turn.objects.filter(pk=turn.pk).update(client_tools=tools or None)
    return turn


def _has_prompts_after(session: Session, turn_id: UUID) -> bool:
    later = session.turns.filter(number__gt=session.turns.filter(pk=turn_id).values("number")[:1])
    return any(turn.has_prompt for turn in later.exclude(replaced=Turn.Replaced.TURN).defer("output"))


def _is_new(message: UserMessage, session: Session | None) -> bool:
    return not (session and session.turns.filter(idempotency_key=_key_of(message.id)).exists())


def _add_turn(session: Session, message: UserMessage) -> tuple[Turn, bool]:
    return add_or_find_turn(session, message.text, idempotency_key=_key_of(message.id), attachments=message.attachments)


def _start(agent: Agent, user: Any, key: str, message: UserMessage, metadata: dict[str, Any]) -> tuple[Turn, bool]:
    fields: dict[str, Any] = {"metadata": metadata, "owner": user.pk, "attachments": message.attachments}
    session, is_new = start_or_find_session(agent, message.text, idempotency_key=key, is_self_served=True, **fields)
    if not is_new:  # another run of this thread came first
        return _add_turn(session, message)
    session.turns.update(idempotency_key=_key_of(message.id))
    return session.turns.get(), True


def _decision(session: Session | None, number: int, resume: Resume) -> tuple[Call, bool, Any]:
    call = None
    with suppress(ValidationError):
        call = Call.objects.filter(pk=resume.interrupt_id).select_related("session").first()
    if not (
        call
        and session
        and session.pk in (call.session_id, call.session.root_id)
        and kind_of(call).answering.interrupt(call)
    ):
        raise InvalidInput(f"resume.{number}.interruptId: This thread has no such interrupt.")
    with naming(f"resume.{number}.payload"):
        return call, *kind_of(call).answering.read_resume(call, resume.payload, is_cancelled=resume.is_cancelled)


@contextmanager
def naming(field: str) -> Iterator[None]:
    """Prefix the message of any `InvalidInput` from the block with the name of the request's field."""
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(f"{field}: {error}") from None


def _client_calls(turns: Sequence[Turn]) -> list[Call]:
    return list(Call.objects.filter(turn__in=turns, kind=Call.Kind.CLIENT).open())


def _client_results(
    turns: Sequence[Turn], request: ChatRequest, *, is_last_chance: bool
) -> list[tuple[Call, bool, Any]]:
    """Return the front end's result for each open client call, as the call, `ok` and the output.

    With `is_last_chance`, a call that has no result fails, since the new message would wait behind it.
    """
    if not (calls := _client_calls(turns)):
        return []
    messages = messages_of(Turn.objects.filter(pk=calls[0].turn_id))
    given = {each.tool.call_id: request.results.get(each.id) for each in messages if each.tool}
    return [(call, *(given.get(call.id) or (False, NOT_RUN))) for call in calls if given.get(call.id) or is_last_chance]
