"""A chat's thread as a session of its sender: taking what is new in a run's request, and nothing twice."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from django.core.exceptions import ValidationError

from sessions_app.agents import Agent, Attachment
from sessions_app.models import Call, Session, Turn
from sessions_app.models.messages import messages_of

from . import files, limits
from .calls.decisions import decide_in_time
from .db.transactions import limited_transaction
from .errors import Conflict, InvalidInput
from .sessions import add_or_find_turn, start_or_find_session

STORED_PROMPT = re.compile(r"[0-9a-f-]{36}:prompt")
NOT_RUN = "The front end sent a new message, and no result for this call."


@dataclass(frozen=True)
class UserMessage:
    id: str
    text: str
    attachments: Sequence[Attachment]
    field: str  # where the request has them, for an error


@dataclass(frozen=True)
class Resume:
    interrupt_id: str
    payload: Any
    is_cancelled: bool


@dataclass(frozen=True)
class ChatRequest:
    thread_id: str
    message: UserMessage | None  # the last one, which need not be new
    tools: list[dict[str, Any]]
    results: dict[str, tuple[bool, str]]  # by the id of a tool call. Only those of open client calls count.
    resume: list[Resume]


def take_run(
    agent: Agent,
    user: Any,
    request: ChatRequest,
    metadata: Callable[[], dict[str, Any]],
    check_owner: Callable[[Session], None],
) -> list[Turn]:
    """Return the turns to follow, or none if the thread has no session. All is checked before anything changes.

    `metadata` gives that of a new session. `check_owner` raises if the user may no longer add to an earlier one.
    """
    key = limits.senders_key("chat", request.thread_id)
    threads = Session.objects.exclude(idempotency_key="").filter(agent=agent.name, owner=user.pk)
    session = threads.filter(idempotency_key=limits.owners_key(limits.owner_id(user.pk), key)).first()
    turns = list(session.turns.open()) if session else []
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
    return turns or ([session.turns.latest("number")] if session else [])


def _key_of(message: UserMessage) -> str:
    return limits.senders_key("chat", message.id)


def _is_new(message: UserMessage, session: Session | None) -> bool:
    """One with a transcript's id is not, though its session may have been deleted since."""
    if STORED_PROMPT.fullmatch(message.id):
        return False
    return not (session and session.turns.filter(idempotency_key=_key_of(message)).exists())


def _add_turn(session: Session, message: UserMessage) -> tuple[Turn, bool]:
    return add_or_find_turn(session, message.text, idempotency_key=_key_of(message), attachments=message.attachments)


def _start(agent: Agent, user: Any, key: str, message: UserMessage, metadata: dict[str, Any]) -> tuple[Turn, bool]:
    fields: dict[str, Any] = {"metadata": metadata, "owner": user.pk, "attachments": message.attachments}
    session, is_new = start_or_find_session(agent, message.text, idempotency_key=key, is_self_served=True, **fields)
    if not is_new:  # another run of this thread came first
        return _add_turn(session, message)
    session.turns.update(idempotency_key=_key_of(message))
    return session.turns.get(), True


def _decision(session: Session | None, number: int, resume: Resume) -> tuple[Call, bool, Any]:
    call = None
    with suppress(ValidationError):
        call = Call.objects.filter(pk=resume.interrupt_id).select_related("session").first()
    if not (
        call and session and session.pk in (call.session_id, call.session.root_id) and call.behaviour.interrupt(call)
    ):
        raise InvalidInput(f"resume.{number}.interruptId: This thread has no such interrupt.")
    with naming(f"resume.{number}.payload"):
        return call, *call.behaviour.resumed(call, resume.payload, is_cancelled=resume.is_cancelled)


@contextmanager
def naming(field: str) -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(f"{field}: {error}") from None


def _client_results(
    turns: Sequence[Turn], request: ChatRequest, *, is_last_chance: bool
) -> list[tuple[Call, bool, Any]]:
    """A new message would wait behind a call that the front end has passed over, so that call fails."""
    if not (calls := [call for call in Call.objects.filter(turn__in=turns).open() if call.behaviour.is_for_client]):
        return []
    messages = messages_of(Turn.objects.filter(pk=calls[0].turn_id))
    given = {each.tool.call_id: request.results.get(each.id) for each in messages if each.tool}
    return [(call, *(given.get(call.id) or (False, NOT_RUN))) for call in calls if given.get(call.id) or is_last_chance]
