"""Starting a session, sending it a prompt, cancelling its turns and retrying one."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from django.db import IntegrityError
from django.db.models import Max
from django.db.models.functions import Now

from sessions_app.agents import Agent, Attachment
from sessions_app.declarations import registry
from sessions_app.models import NO_FAILURES, Caller, Entry, Session, Turn

from . import files, limits, log
from .calls.origin import origin_of, require
from .db.fetch import Id, fetch
from .db.locks import lock_parent, lock_session, locked
from .db.transactions import limited_transaction
from .errors import Conflict, InvalidInput, NotFound
from .turns import end_turn
from .wake import ADVANCE, mark_due, wake


def start_session(
    agent: Agent | str,
    prompt: str,
    *,
    metadata: dict[str, Any] | None = None,
    idempotency_key: str = "",
    owner: Any = None,
    attachments: Sequence[Attachment] = (),
) -> Session:
    """Start a session with its first turn. Inside a transaction, nothing starts before the commit.

    Tools can read the `metadata`. A key that the agent has seen for this `owner` returns that session.
    """
    return start_or_find_session(
        agent, prompt, metadata=metadata, idempotency_key=idempotency_key, owner=owner, attachments=attachments
    )[0]


def start_or_find_session(
    agent: Agent | str,
    prompt: str,
    *,
    metadata: dict[str, Any] | None = None,
    idempotency_key: str = "",
    owner: Any = None,
    attachments: Sequence[Attachment] = (),
    is_self_served: bool = False,
) -> tuple[Session, bool]:
    """Start a session as `start_session` does, and also return whether it is new."""
    name = agent if isinstance(agent, str) else agent.name
    if not registry.find(name):
        if registry.find_declaration(name):
            raise InvalidInput(f"{name} is no agent of Layover's own. Only its own clients start its sessions.")
        known = ", ".join(sorted(agent.name for agent in registry.declared())) or "none"
        raise InvalidInput(f"There is no agent named {name[:80]!r}. The declared agents are: {known}.")
    limits.check_prompt(prompt, attachments)
    limits.check_key(idempotency_key)
    owner_id = None if owner is None else limits.existing_owner_id(owner)
    if owner_id is not None:  # or one user's key would return another's session
        idempotency_key = limits.owners_key(owner_id, idempotency_key)
    session = Session(
        agent=name,
        owner_id=owner_id,
        metadata=limits.metadata(metadata),
        idempotency_key=idempotency_key,
        is_self_served=is_self_served,
    )
    attachments = files.read(attachments)
    try:
        with limited_transaction():
            insert_session(session, prompt, attachments)
    except IntegrityError:
        if not idempotency_key:
            raise
        return Session.objects.exclude(idempotency_key="").get(agent=name, idempotency_key=idempotency_key), False
    return session, True


def insert_session(session: Session, prompt: str, attachments: Sequence[files.ReadAttachment] = ()) -> None:
    """Insert a session with its first turn, and wake a worker. Call inside a transaction."""
    session.due_at = Now()
    session.save(force_insert=True)
    session.due_at = session.created_at  # in place of the expression
    add_turn(session, 1, prompt, attachments)
    log.add_session(session)
    wake(ADVANCE, session.id)


def send_prompt(
    session: Session | Id, prompt: str, *, idempotency_key: str = "", attachments: Sequence[Attachment] = ()
) -> Turn:
    """Add a turn, which starts once those before it have ended. A key that the session has seen returns that turn."""
    return add_or_find_turn(session, prompt, idempotency_key=idempotency_key, attachments=attachments)[0]


def add_or_find_turn(
    session: Session | Id, prompt: str, *, idempotency_key: str = "", attachments: Sequence[Attachment] = ()
) -> tuple[Turn, bool]:
    """Add a turn as `send_prompt` does, and also return whether it is new."""
    limits.check_prompt(prompt, attachments)
    limits.check_key(idempotency_key)
    attachments, session = limits.attachments(attachments), fetch(Session, session)
    require(session, "attach" if attachments else "prompt")
    if session.parent_id:
        raise Conflict(f"{session} is a child session, which has only the task that its parent gave it.")
    attachments = files.read(attachments)
    with limited_transaction():
        origin_of(session).take_prompt(session)
        if idempotency_key and (turn := session.turns.filter(idempotency_key=idempotency_key).first()):
            return turn, False
        if not (last := session.turns.aggregate(last=Max("number"))["last"]):
            # guard: a prompt sees that the session is pruned
            raise NotFound(f"The session {session.id} has just been pruned.")
        return add_turn(session, last + 1, prompt, attachments, idempotency_key=idempotency_key), True


def add_turn(
    session: Session, number: int, prompt: str, attachments: Sequence[files.ReadAttachment] = (), **fields: Any
) -> Turn:
    """Insert a turn with its prompt's files and its entry in the log. The caller holds the session's lock."""
    turn = Turn.objects.create(session=session, number=number, prompt=prompt, **fields)
    files.add_to_prompt(turn, attachments)
    entry = Entry.of(turn, Entry.Kind.PROMPT, created_at=turn.created_at)
    log.append(entry, words=[prompt, [each.name for each in attachments]])
    return turn


def cancel(session: Session | Id, *, actor: str = "") -> list[Turn]:
    """Cancel every turn that has not ended, and return them. The session still takes new prompts.

    Its child sessions are cancelled with it. A turn that another program runs may end a moment later.
    """
    session = fetch(Session, session)
    with limited_transaction():
        lock_parent(session)  # guard: a child's cancel locks its parent first
        lock_session(session.id)  # guard: a cancel locks the session
        turns = list(session.turns.open())
        for turn in turns:
            _cancel(turn, actor)
        _forget_failures(session.id)
    return turns


def cancel_turn(turn: Turn | Id, *, actor: str = "") -> None:
    """Cancel this turn alone. Those that are queued behind it go on."""
    turn = fetch(Turn, turn)
    with limited_transaction():
        lock_parent(turn.session)  # guard: cancelling a child's turn locks its parent first
        turn = locked(turn)  # guard: cancelling one turn locks the session
        if turn.ended_at:
            raise Conflict(f"Only an open turn can be cancelled, and this one is {turn.state}.")
        if turn == Turn.objects.filter(session=turn.session_id).open().first():
            _forget_failures(turn.session_id)
        _cancel(turn, actor)


def retry_turn(turn: Turn | Id) -> Turn:
    """Go on with a failed turn from its last checkpoint. Calls that were settled keep their results.

    A turn that waits out a provider's outage has its next try at once.
    """
    turn = fetch(Turn, turn)
    with limited_transaction():
        turn = locked(turn)  # guard: a turn's retry locks the session
        require(turn.session, "retry", turn)
        waiting = Session.objects.in_outage().filter(pk=turn.session_id)  # guard: trying now needs an outage
        if turn.state == Turn.State.RUNNING and waiting.update(due_at=Now()):
            wake(ADVANCE, turn.session_id)
            return turn
        if turn.state != Turn.State.FAILED:
            raise Conflict(f"Only a failed turn can be retried, and this one is {turn.state}.")
        if Turn.objects.filter(session=turn.session_id, number__gt=turn.number).exists():
            raise Conflict("The session has moved on to a later turn. Send the prompt again instead.")
        if turn.session.parent_id or Caller.objects.filter(session=turn.session_id).exists():
            raise Conflict("The agent that delegated this turn has been told that it failed, and that cannot change.")
        turn.move(
            Turn.State.QUEUED,
            output=None,
            error="",
            error_code="",
            is_refused=False,
            steps=0,
            corrections=0,
            ended_at=None,
        )
        log.append(Entry.of(turn, Entry.Kind.STATUS, {"state": turn.state}))
        _forget_failures(turn.session_id)
        mark_due(turn.session_id)
    return turn


def _cancel(turn: Turn, actor: str) -> None:
    require(turn.session, "cancel", turn)
    if not origin_of(turn.session).defers_cancel(turn, actor):
        end_turn(turn, Turn.State.CANCELLED, actor=actor)


def _forget_failures(session_id: UUID) -> None:
    Session.objects.filter(pk=session_id).update(due_at=None, woken_at=None, **NO_FAILURES)
