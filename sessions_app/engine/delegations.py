"""Layover as the caller: one task does whatever a remote call needs next, and may always be repeated."""

import logging
from typing import Any

from django.db import transaction
from django.db.models.functions import Coalesce, Now
from django.utils import timezone

from sdk_bridge.remote import Outcome, RemoteClient, RemoteError, RemoteMismatch, ReplyTo
from sessions_app import registry
from sessions_app.agents import RemoteAgent
from sessions_app.conf import options
from sessions_app.models import Call, Delegation, Peer, TerminalEvent
from sessions_app.models.work import in_seconds
from sessions_app.redaction import safe_traceback

from .interactions import note_interactions, withdraw_approvals
from .leases import Lease, back_off, stopping
from .settle import settle
from .turns import error_text
from .wake import TEND_REMOTE, wake

logger = logging.getLogger("layover")

Source = TerminalEvent.Source
HELD_TRIES = 4
# Seconds before the first look at the stream, and the most between two. With a callback it is a safety net.
POLL_SECONDS = {True: (5, 300), False: (0.5, 30)}


def tend_remote(call_id: object) -> None:
    if stopping.is_set() or not (lease := Lease.take(Delegation.objects.ready(), call_id)):
        return
    with lease.renewed():
        tending = Tending(lease)
        try:
            pause, fields = tending.next_step(), {"attempts": 0, "last_error": ""}
        except Exception as error:
            if not isinstance(error, RemoteError):
                logger.error("call=%s Tending a remote call failed:\n%s", call_id, safe_traceback(error))
            pause, fields = tending.after_failure(error), {"last_error": error_text(error)}
    # If something made it due meanwhile, that stands.
    later = {} if pause is None else {"due_at": Coalesce("due_at", in_seconds(pause))}
    lease.held().update(lease_until=None, **later, **fields)
    if Delegation.objects.due().filter(pk=lease.row.pk).exists():
        wake(TEND_REMOTE, call_id)


class Tending:
    """Each step returns the seconds until the next, or None if there is none."""

    def __init__(self, lease: Lease[Delegation]) -> None:
        self.lease, self.delegation, self.call = lease, lease.row, lease.row.call

    def next_step(self) -> float | None:
        if self.call.state == Call.State.SETTLED:
            return self._wind_up()
        if not self.delegation.remote_session_id:
            return self._dispatch()
        try:
            self._send_decisions()
        finally:  # a decision that the callee refuses must not hide its result
            pause = self._poll()
        return pause

    def after_failure(self, error: Exception) -> float | None:
        attempts = self.delegation.attempts
        hopeless = attempts >= options().MAX_ATTEMPTS or (isinstance(error, RemoteError) and not error.transient)
        if self.call.state == Call.State.SETTLED:
            return None if hopeless else back_off(attempts)
        if self.delegation.held:
            return self._doubt()
        if self.delegation.remote_session_id:  # its callback may still come, until the deadline
            return back_off(attempts, POLL_SECONDS[self.delegation.calls_back][1])
        if not hopeless:
            return back_off(attempts)
        failure = error_text(f"Remote agent {self.call.name} was not started. {error}")
        return self._settle(Source.HANDLER, Outcome(False, failure))

    @property
    def _agent(self) -> RemoteAgent:
        agent = registry.find_tool(self.call.session.agent, self.call.name)
        if not isinstance(agent, RemoteAgent):
            raise RemoteError(f"Agent {self.call.session.agent} no longer declares it.")
        return agent

    @property
    def _client(self) -> RemoteClient:
        return self._agent.client()

    def _dispatch(self) -> float | None:
        agent, call = self._agent, self.call
        if not Call.objects.filter(pk=call.pk).open().update(started_at=Coalesce("started_at", Now())):
            return None
        arguments = agent.arguments.parse(call.arguments)
        reply_to = ReplyTo(str(call.id), call.name, str(call.token), call.callback_url) if agent.callbacks else None
        schema = arguments["outputSchema"] or agent.output_schema
        try:
            receipt = self._client.create(
                arguments["message"], operation_id=f"layover:{call.id}", reply_to=reply_to, schema=schema
            )
        except RemoteError as error:
            if not error.transient:
                _heard(
                    agent, refusal=error_text(error), **({"protocol": None} if type(error) is RemoteMismatch else {})
                )
            raise
        peer = _heard(agent, refusal="", protocol=receipt.protocol, calls_back=receipt.calls_back)
        self.lease.held().update(peer=peer, remote_session_id=receipt.session_id, calls_back=receipt.calls_back)
        return POLL_SECONDS[receipt.calls_back][0]

    def _send_decisions(self) -> None:
        for approval in self.call.approvals.filter(state=Call.State.SETTLED, handed_over_at=None):
            approved = approval.terminal_event.ok
            self._client.answer(self.delegation.remote_session_id, approval.tool_call_id, approved=approved)
            Call.objects.filter(pk=approval.pk).update(handed_over_at=timezone.now())

    def _poll(self) -> float | None:
        sighting = self._client.look(self.delegation.remote_session_id)
        if sighting.outcome:
            return self._settle(Source.POLL, sighting.outcome)
        if self.delegation.held:
            return self._doubt()
        with transaction.atomic():
            note_interactions(self.call, sighting.interactions)
        first, longest = POLL_SECONDS[self.delegation.calls_back]
        return first * back_off(self._count_poll() + 1, longest / first)

    def _doubt(self) -> float | None:
        """The stream has not overruled a held failure. After a few tries, the failure stands."""
        if (polls := self._count_poll()) < HELD_TRIES:
            return back_off(polls)
        return self._settle(Source.CALLBACK, Outcome(False, self.delegation.held["error"]))

    def _count_poll(self) -> int:
        self.lease.held().filter(polls=self.delegation.polls).update(polls=self.delegation.polls + 1)
        return self.delegation.polls + 1

    def _settle(self, source: TerminalEvent.Source, outcome: Outcome) -> float | None:
        usage = outcome.usage.wire() if outcome.usage else None
        settle(self.call, source, ok=outcome.ok, output=outcome.output, usage=usage)
        return None  # settling has made the delegation due again

    def _wind_up(self) -> float | None:
        with transaction.atomic():
            withdraw_approvals(self.call)
        if session_id := self.delegation.remote_session_id:
            if self.call.terminal_event.source not in (Source.CALLBACK, Source.POLL):
                self._client.cancel(session_id)
            self._client.end(session_id)
        return None


def _heard(agent: RemoteAgent, **fields: Any) -> Peer:
    defaults = {**fields, "heard_at": timezone.now()}
    return Peer.objects.update_or_create(name=agent.name, url=agent.url, defaults=defaults)[0]
