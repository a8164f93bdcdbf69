"""A watcher that dies at any of its statements loses and doubles nothing."""

import itertools
from datetime import timedelta
from random import Random

import pytest
from django.db import connection
from django.utils import timezone

from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import tool
from sessions_app.engine.db.leases import LeaseLost
from sessions_app.models import Call, Turn
from sessions_app.origins.watched import watcher as watchers
from sessions_app.origins.watched.models import WatchedServer
from tests.support.waiting import eventually
from tests.support.watcher import calls_of, check_events, turn_of

pytestmark = [pytest.mark.programs, pytest.mark.no_runtime]


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.full)])
def test_a_watcher_that_keeps_dying(server, owner, watch, layover, monkeypatch, seed):
    random, real, deaths, starts = Random(seed), watchers._follow, [], []

    def follow_for_a_while(*arguments):
        statements, last = itertools.count(), random.randint(1, 160)

        def die(execute, sql, *rest):
            if next(statements) >= last and "SAVEPOINT" not in sql:
                raise LeaseLost
            return execute(sql, *rest)

        try:
            with connection.execute_wrapper(die):
                return real(*arguments)
        except LeaseLost:
            deaths.append(last)
            WatchedServer.objects.update(lease_until=timezone.now() - timedelta(seconds=1))
            raise

    @tool
    def refund(value: int) -> str:
        starts.append(value)
        return f"<refunded {value}>"

    def work_until(is_done):
        layover.work()
        for approval in Call.objects.awaiting_approval():
            if not approval.watched.decision:
                engine.approve(approval)
        return is_done()

    monkeypatch.setattr(watchers, "_follow", follow_for_a_while)
    monkeypatch.setattr("sessions_app.engine.calls.decisions.CONFIRM_SECONDS", 0)
    watch(steer=True, tools=[refund])
    session, owner.permit = owner.create(), None
    for number in itertools.takewhile(lambda _: len(deaths) < 20, itertools.count()):
        waiting = owner.ask(session, call("refund", value=number), call("guarded", value=number), "Done.")
        eventually(lambda waiting=waiting: work_until(waiting.done))

    turn_of(session, turns := number + 1)
    assert [calls_of(turn) for turn in Turn.objects.all()] == [
        [("refund", "succeeded", f"<refunded {n}>"), ("guarded", "succeeded", f"<{n}>"), ("guarded", "approved", None)]
        for n in range(turns)
    ]
    assert starts == list(range(turns))
    check_events(session, server)
