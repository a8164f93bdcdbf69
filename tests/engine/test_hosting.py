"""What a host project builds on: transactions, metadata, signals and dumps."""

import pytest
from django.core.management import call_command
from django.db import connection, transaction

from sdk_bridge.testing import call
from sessions_app import engine, signals
from sessions_app.agents import ToolContext, tool
from sessions_app.models import Session
from tests.support.shop import agent_with, unload


@pytest.mark.no_runtime
def test_a_rollback_starts_nothing_and_a_commit_starts_one(layover, shop):
    layover.use(shop.agent)

    with transaction.atomic():
        engine.start_session("shop", "Never.")
        transaction.set_rollback(True)
    with transaction.atomic():
        sessions = {engine.start_session("shop", "Once.", idempotency_key="k").id for _ in range(2)}
        assert not layover.wake_ups

    assert sessions == {Session.objects.get().id}
    assert len(layover.wake_ups) == 1


def test_a_tool_reads_the_sessions_metadata(layover):
    @tool
    def whose(ctx: ToolContext) -> int:
        return ctx.metadata["user"]

    engine.start_session(layover.use(agent_with(whose)), layover.model.script(call("whose")), metadata={"user": 7})
    layover.work()

    assert layover.model.requests[-1].results == ["7"]


def test_signals_follow_the_commit_and_a_failing_receiver_harms_no_turn(layover, shop, caplog):
    caplog.set_level("INFO", "layover")
    heard = []

    def receiver(sender, call=None, turn=None, **kwargs):
        heard.append((call.name if call else turn.state, connection.in_atomic_block))
        raise RuntimeError("the mail server is down")

    signals.approval_requested.connect(receiver)
    signals.turn_finished.connect(receiver)
    turn = layover.run(shop.agent, call("refund", cents=1))
    approval = turn.calls.get()
    engine.approve(approval)

    assert (layover.resume(turn).state, heard) == ("completed", [("refund", False), ("completed", False)])
    assert f"session={turn.session_id} turn={turn.id} call={approval.id} Settled" in caplog.text


def test_a_dump_loads_back_whole(layover, shop, tmp_path):
    turn = layover.run(shop.agent, call("look", value="\0é"), call("refund", cents=1))
    unload(layover)
    call_command("dumpdata", "sessions_app", output=str(tmp_path / "dump.json"), verbosity=0)
    Session.objects.all().delete()

    call_command("loaddata", tmp_path / "dump.json", verbosity=0)
    engine.approve(turn.calls.open().get())

    assert (layover.resume(turn).state, layover.model.requests[-1].results) == ("completed", ["<\0é>", "<refunded 1>"])
