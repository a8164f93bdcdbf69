"""Layover as the callee: the addresses that want a turn's status, and sending it to them from the outbox.

Each is sent the status as it is by then. So none gets an older one after a newer, though it may miss one in between.
"""

from functools import partial

from sdk_bridge.remote import AfterSending
from sdk_bridge.remote_protocols import PROTOCOLS
from sdk_bridge.reports import Subscriber
from sessions_app.engine import log
from sessions_app.engine.db import Lease, limited_transaction, lock_session, locked
from sessions_app.engine.errors import InvalidInput
from sessions_app.engine.jobs import Done, JobOutcome, JobType, Task
from sessions_app.engine.wake import RELAY, SEND_CALLBACK
from sessions_app.models import OutboundCallback, Subscription, Turn

from . import outbox
from .reports import outcome_of, report_of

MAX_SUBSCRIBERS = 10


def subscribers_of(turn: Turn) -> list[Subscriber]:
    return [each.subscriber for each in Subscription.objects.filter(callback=turn.pk)]


def subscribe(turn: Turn, subscriber: Subscriber) -> None:
    """Add a subscriber to a turn, in place of any with the same name, and have the status sent to it at once."""
    with limited_transaction():
        turn = locked(turn)  # guard: a subscriber sees the end of its turn
        if subscriber in (known := subscribers_of(turn)):
            return
        if sum(each.name != subscriber.name for each in known) >= MAX_SUBSCRIBERS:
            raise InvalidInput(f"A task may have {MAX_SUBSCRIBERS} push configurations. Delete one first.")
        caller, outcome = turn.session.caller, outcome_of(turn)
        fields = {"protocol_name": caller.protocol_name, "subagent_name": turn.session.agent, "for_subscribers": True}
        fields |= {"url": subscriber.url, "dialects": [subscriber.dialect]}
        callback, _ = OutboundCallback.objects.get_or_create(turn=turn, defaults=fields)
        outbox.start_sending(turn.pk, outcome=outcome and outbox.stored_form(outcome))
        callback.subscriptions.filter(name=subscriber.name).delete()
        subscription = callback.subscriptions.create(**vars(subscriber))
        log.add_words(turn.session_id, subscription.host, turn_id=turn.id)


def unsubscribe(turn: Turn, name: str) -> None:
    with limited_transaction():
        lock_session(turn.session_id)  # guard: the last subscriber leaves alone
        callback = OutboundCallback.objects.filter(pk=turn.pk)
        if first := Subscription.objects.filter(callback=turn.pk).exclude(name=name).first():
            callback.update(url=first.url, dialects=[first.dialect])
            Subscription.objects.filter(callback=turn.pk, name=name).delete()
        elif callback.update(lease_until=None):  # which stops a worker from adding an attempt meanwhile
            callback.delete()


class CallbackJob(JobType[OutboundCallback]):
    """Sends a turn's result to its caller, or its status to its subscribers, until that is taken or a day is up."""

    task, argument, model, session_path = SEND_CALLBACK, "turn_id", OutboundCallback, "turn__session__"
    gives_up = False
    longest_pause = 600

    def run(self, lease: Lease[OutboundCallback]) -> JobOutcome:
        return _send_reports(lease) if lease.row.for_subscribers else outbox.send_result(lease)


class RelayTask(Task):
    """Sends a delegated turn's progress to its caller, with one try."""

    task, argument = RELAY, "turn_id"

    def receive(self, row_id: str) -> None:
        outbox.send_progress(row_id)


def _send_reports(lease: Lease[OutboundCallback]) -> JobOutcome:
    callback = lease.row
    report, protocol = report_of(callback.turn), PROTOCOLS[callback.protocol_name]
    owed = callback.subscriptions.exclude(told=report.status.key)
    for key in owed.values_list("pk", flat=True):
        if not (to := owed.filter(pk=key).first()):
            continue  # it has been deleted meanwhile
        answer, following = outbox.attempt(callback, partial(protocol.report_post, to.subscriber, report))
        answer = outbox.without_secrets_of(answer, to.url, to.token, to.credentials)
        with limited_transaction():
            lease.renew()
            callback.tries.create(dialect=to.dialect, answer=f"{answer} ({report.status.phase.value}, to {to.host})")
            if following is not AfterSending.TRY_AGAIN:
                owed.filter(pk=key).update(told=report.status.key, has_refused=following is AfterSending.REFUSED)
    if owed.exists():
        return outbox.outcome_after(callback, AfterSending.TRY_AGAIN)
    if callback.subscriptions.filter(has_refused=True).exists():
        return outbox.outcome_after(callback, AfterSending.REFUSED)
    return Done(fields={"state": outbox.State.DELIVERED if report.status.outcome else outbox.State.WAITING})
