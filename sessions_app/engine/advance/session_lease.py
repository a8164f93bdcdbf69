"""Ending an advance's lease on its session, with no failure left to count: releasing it, or taking the next."""

from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import F

from sessions_app.conf import options
from sessions_app.engine.db.leases import Lease
from sessions_app.engine.wake import ADVANCE, wake
from sessions_app.models import Session
from sessions_app.models.session import NO_FAILURES
from sessions_app.models.work import in_seconds


def release(lease: Lease[Session], **fields: Any) -> None:
    """If the session became due during the lease, its wake-up found it taken, so send another."""
    if lease.release(fields := NO_FAILURES | fields, fields) or "due_at" in fields:
        wake(ADVANCE, lease.row.pk)  # guard: an advance sends the wake-up that it hid


def take_next_lease(lease: Lease[Session], **fields: Any) -> None:
    """Replace the lease with the next in one write, so that no other worker gets the session in between."""
    # guard: the next lease has a higher fence
    following = {"fence": F("fence") + 1, "attempts": 1, "lease_until": in_seconds(options().LEASE_SECONDS)}
    lease.write(**NO_FAILURES | following, **fields)
    transaction.on_commit(partial(setattr, lease, "row", lease.read()))
