"""Deleting old sessions that nothing waits on."""

from collections.abc import Iterator
from datetime import datetime

from django.db.models import Exists, OuterRef, Q, QuerySet

from sessions_app.models import (
    Delegation,
    Delivery,
    Job,
    KeyedEvent,
    MCPListing,
    OutboundCallback,
    Session,
    Turn,
    UnknownTokenCount,
)

from .calls.origin import ORIGINS
from .db.locks import lock_session
from .db.transactions import limited_transaction


def prunable(before: datetime) -> QuerySet[Session]:
    """Select the root sessions that finished before this time, as did all of their descendants.

    Deleting a root deletes its descendants.
    """
    unfinished = Session.objects.filter(root=OuterRef("pk")).exclude(_has_finished(before))
    return Session.objects.filter(_has_finished(before), ~Exists(unfinished), root=None)


def count_prunable(before: datetime) -> int:
    return prunable(before).count() + Session.objects.filter(root__in=prunable(before)).count()


def prune(before: datetime, batch_size: int) -> Iterator[int]:
    """Delete the prunable sessions, and yield how many each batch deleted. A batch is one short transaction."""
    while batch := sorted(prunable(before).order_by("created_at").values_list("pk", flat=True)[:batch_size]):
        with limited_transaction():
            for session_id in batch:
                lock_session(session_id)  # guard: prune locks the session
            # guard: prune looks again
            _, deleted = prunable(before).filter(pk__in=batch).delete()  # one may have got a prompt meanwhile
        yield deleted.get(Session._meta.label, 0)
    for origin in ORIGINS.values():
        origin.prune()
    MCPListing.objects.filter(asked_at__lt=before).delete()
    UnknownTokenCount.objects.filter(day__lt=before.date()).delete()
    unclaimed = Delivery.objects.filter(~Exists(KeyedEvent.objects.filter(pk=OuterRef("event"))), call=None)
    unclaimed.filter(received_at__lt=before).delete()


def _has_finished(before: datetime) -> Q:
    """Match sessions whose turns all ended before this time, and that owe no callback, end request or job."""
    recent = Turn.objects.filter(Q(ended_at=None) | Q(ended_at__gte=before), session=OuterRef("pk"))
    unsent = OutboundCallback.objects.filter(turn__session=OuterRef("pk"), state=OutboundCallback.State.SENDING)
    unended = Delegation.objects.filter(call__session=OuterRef("pk")).exclude(due_at=None, lease_until=None)
    owed = Job.objects.filter(session=OuterRef("pk"))
    return Q(*(~Exists(rows) for rows in (recent, unsent, unended, owed)), created_at__lt=before, lease_until=None)
