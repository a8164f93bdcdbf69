"""Deleting old sessions that nothing waits on."""

from collections.abc import Iterator
from datetime import datetime

from django.db.models import Exists, OuterRef, Q, QuerySet

from sessions_app.models import Delegation, OutboundCallback, Session, Turn, UnknownTokenCount, WatchedSession

from .db.locks import lock_session
from .db.transactions import limited_transaction


def prunable(before: datetime) -> QuerySet[Session]:
    """Every turn ended before then, and no callback or end request is still to be sent."""
    recent = Turn.objects.filter(Q(ended_at=None) | Q(ended_at__gte=before), session=OuterRef("pk"))
    unsent = OutboundCallback.objects.filter(turn__session=OuterRef("pk"), state=OutboundCallback.State.SENDING)
    unended = Delegation.objects.filter(call__session=OuterRef("pk")).exclude(due_at=None, lease_until=None)
    old = Session.objects.filter(created_at__lt=before, lease_until=None)
    return old.filter(~Exists(recent), ~Exists(unsent), ~Exists(unended))


def prune(before: datetime, batch_size: int) -> Iterator[int]:
    """Yields how many sessions each batch deleted. A batch is one short transaction."""
    while batch := sorted(prunable(before).order_by("created_at").values_list("pk", flat=True)[:batch_size]):
        with limited_transaction():
            for session_id in batch:
                lock_session(session_id)
            _, deleted = prunable(before).filter(pk__in=batch).delete()  # one may have got a prompt meanwhile
        yield deleted.get(Session._meta.label, 0)
    # Nothing can bring back a session that its server has deleted too.
    WatchedSession.objects.filter(~Exists(Session.objects.filter(pk=OuterRef("session"))), presence="gone").delete()
    UnknownTokenCount.objects.filter(day__lt=before.date()).delete()
