"""Recording how each remote agent last answered, for the console and for the other calls that wait for it."""

from typing import Any

from django.db.models.functions import Now
from django.utils import timezone

from sdk_bridge.remote import PEER_DOWN, RemoteError
from sessions_app.agents import RemoteAgent
from sessions_app.engine.errors import error_text
from sessions_app.engine.wake import TEND_REMOTE, wake
from sessions_app.models import Delegation, Peer

MOST_PAUSES_ENDED = 500
NO_FAILURE = {"failure": "", "failing_since": None, "failed_at": None}


def record_answer(agent: RemoteAgent, **fields: Any) -> Peer:
    """Record that a remote agent has answered a dispatch, whether it took the task or refused it."""
    was_failing = Peer.objects.filter(name=agent.name, url=agent.url).exclude(failure="").exists()
    peer = _save(agent, **fields, **NO_FAILURE, heard_at=timezone.now())
    if was_failing:
        _end_pauses(peer.pk)
    return peer


def record_failure(agent: RemoteAgent, error: RemoteError) -> Peer:
    """Record that a remote agent has failed, with only a summary of the error.

    Its own words may quote one tenant's task, and all its callers see this row.
    """
    peer = _save(agent, failure=error_text(error.summary), failed_at=timezone.now())
    Peer.objects.filter(pk=peer.pk, failing_since=None).update(failing_since=peer.failed_at)
    return peer


def record_recovery(delegation: Delegation) -> None:
    """Clear the failure of a delegation's peer, which has answered a later request."""
    if Peer.objects.filter(delegations=delegation).exclude(failure="").update(**NO_FAILURE, heard_at=Now()):
        _end_pauses(delegation.peer_id)


def _end_pauses(peer_id: int | None) -> None:
    """Wake the calls that could not reach a peer that is now back, so that they skip their back-off."""
    pausing = Delegation.objects.filter(peer=peer_id, due_at__gt=Now(), last_error_code=PEER_DOWN)
    for call_id in pausing.values_list("pk", flat=True)[:MOST_PAUSES_ENDED]:  # one update of all could deadlock
        pausing.filter(pk=call_id).update(due_at=Now(), woken_at=None)
        wake(TEND_REMOTE, call_id)


def _save(agent: RemoteAgent, **fields: Any) -> Peer:
    defaults = {**fields, "protocol_name": agent.protocol}
    return Peer.objects.update_or_create(name=agent.name, url=agent.url, defaults=defaults)[0]
