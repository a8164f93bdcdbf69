"""Queries that load rows with all that the serializers show of them, with no further query for each row."""

from uuid import UUID

from django.db.models import OuterRef, Prefetch, QuerySet, Subquery

from sessions_app.engine.db import not_found
from sessions_app.models import (
    USAGE,
    Call,
    Entry,
    Session,
    SessionQuerySet,
    StoredAttachment,
    Turn,
    Usage,
    by_turn,
    sums,
    usage_of_turns,
)


def calls() -> QuerySet[Call]:
    return Call.objects.select_related("terminal_event", "child")


def session_summaries() -> SessionQuerySet:
    latest = Turn.objects.filter(session=OuterRef("pk")).order_by("-number").values("state")[:1]
    return Session.objects.select_related("runtime").annotate(latest_state=Subquery(latest))


def whole_turn(key: UUID) -> Turn:
    related = Prefetch("attachments", to_attr="shown_attachments"), Prefetch("calls", calls(), "shown_calls")
    turn = Turn.objects.prefetch_related(*related).get(pk=key)
    vars(turn).update(shown_usage=turn.usage)
    return turn


def whole_session(session: Session) -> Session:
    if not (turns := list(Turn.objects.filter(session=(key := session.pk)))):  # it has just been pruned
        raise not_found(Session, key)
    # A new session has no calls and no usage.
    has_begun = any(turn.state != Turn.State.QUEUED or turn.started_at for turn in turns)
    its_calls = list(calls().filter(session=key)) if has_begun else []
    calls_of, attachments_of = by_turn(its_calls), by_turn(StoredAttachment.objects.filter(session=key, call=None))
    if any(hasattr(call, "child") for call in its_calls):
        usage = usage_of_turns(turns)
    else:
        own = Entry.objects.filter(session=key, kind=USAGE).values("turn").annotate(**sums()) if has_begun else []
        usage = {row["turn"]: Usage.of(row) for row in own}
    for turn in turns:
        turn.session = session
        shown = {"shown_calls": calls_of[turn.pk], "shown_attachments": attachments_of[turn.pk]}
        vars(turn).update(shown, shown_usage=usage.get(turn.pk, Usage()))
    vars(session).update(shown_turns=turns, latest_state=turns[-1].state)
    return session
