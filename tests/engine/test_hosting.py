"""What a host project builds on: transactions, signals, rules, providers and pruning."""

import io
import json
from dataclasses import replace
from datetime import timedelta

import jsonschema
import psutil
import pytest
from django.core.management import call_command
from django.db import connection, transaction
from django.utils import timezone
from django.utils.translation import gettext_lazy

from sdk_bridge.testing import call
from sessions_app import engine, signals
from sessions_app.agents import Deny, ToolContext, tool
from sessions_app.engine.runtimes import supervisor
from sessions_app.models import Call, Event, OutboundCallback, Session, Turn
from tests.support import clis
from tests.support.shop import agent_with, unload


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


@pytest.mark.parametrize(
    ("cents", "state", "read"),
    [
        ("5", "completed", "<refunded 5>"),
        (500, "completed", "reason: too much"),
        (50, "parked", ""),
        (0, "parked", ""),
        (13, "parked", ""),
    ],
    ids=["approves", "denies", "asks", "raises", "gives no verdict"],
)
def test_a_rule_decides_without_a_person(layover, shop, cents, state, read):
    def rule(request):
        cents = request.arguments["cents"]
        if cents == 13:
            return "sure"
        if 100 / cents > 10:
            return True
        return Deny(gettext_lazy("too much")) if cents > 100 else None

    turn = layover.run(replace(shop.agent, approval_rule=rule), call("refund", cents=cents))

    assert (turn.state, shop.ran) == (state, [5] if cents == "5" else [])
    assert read in "".join(layover.model.requests[-1].results)


def test_a_rule_judges_built_in_tools_too(layover, shop):
    async def rule(request):
        return request.arguments["command"] == "echo yes"

    agent = replace(shop.agent, approval_rule=rule)

    turn = layover.run(agent, *(call("bash", command=f"echo {word}", description="-") for word in ("yes", "no")))

    assert [(each.status, each.terminal_event.source) for each in turn.calls.all()] == [
        ("approved", "rule"),
        ("denied", "rule"),
    ]
    assert layover.model.requests[-1].results[0].startswith("yes")


@pytest.mark.parametrize("needed", [True, False])
def test_only_the_runtime_for_githubs_models_is_online_and_has_the_token(layover, switch_cli, configure, needed):
    configure(GITHUB_TOKEN="github_pat_for_tests")
    switch_cli(clis.cli())

    runtime = supervisor.current(agent_with(provider=None if needed else layover.model.provider)).runtime

    cli = psutil.Process(runtime.process.pid)
    assert ("github_pat_for_tests" in cli.environ().values()) is needed
    assert ("COPILOT_OFFLINE" in cli.environ(), runtime.has_gateway) == (not needed, not needed)
    assert "github_pat_for_tests" not in cli.cmdline()


def test_every_message_to_the_runtime_fits_the_schema_that_it_ships(layover, shop, tamper, tmp_path):
    tamper("nothing", str(tmp_path / "wire"))
    shell = call("bash", command="true", description="-")
    turn = layover.run(shop.agent, [call("look", value="a"), call("look"), shell, shell])
    unload()
    for decide, approval in zip((engine.approve, engine.deny), turn.calls.open(), strict=True):
        decide(approval)
    layover.work()

    api = json.loads((clis.cli().parents[2] / "schemas/api.schema.json").read_text())
    described = dict(methods_in(api))
    sent = [json.loads(line) for line in (tmp_path / "wire").read_text().splitlines()]
    sent = [message for message in sent if "method" in message]
    for message in sent:
        if schema := described.get(message["method"]):
            jsonschema.Draft201909Validator({**schema, "definitions": api["definitions"]}).validate(message["params"])
    methods = {message["method"] for message in sent}
    assert methods - set(described) == {"session.create", "session.resume", "session.detach"}
    assert len(methods) == 12


def methods_in(node):
    if "rpcMethod" in node:
        yield node["rpcMethod"], node["params"]
    else:
        for name, child in node.items():
            yield from methods_in(child) if isinstance(child, dict) and name != "definitions" else ()


def test_prune_deletes_only_old_finished_sessions(layover, shop):
    old = [layover.run(shop.agent, call("look", value="a")) for _ in range(3)]
    parked, owing, continued = (layover.run(shop.agent, step) for step in (call("build"), "Owed.", "First."))
    OutboundCallback.objects.create(turn=owing, state="sending", dialects=[])
    long_ago = timezone.now() - timedelta(days=91)
    Session.objects.update(created_at=long_ago)
    Turn.objects.exclude(ended_at=None).update(ended_at=long_ago)
    layover.run(continued.session, "Second.")

    def prune(*flags):
        call_command("prune", *flags, stdout=(said := io.StringIO()))
        return said.getvalue()

    assert (prune("--dry-run").startswith("Would delete 3 sessions"), Session.objects.count()) == (True, 6)
    assert prune("--batch-size", "2").startswith("Deleted 3 sessions")
    assert set(Session.objects.all()) == {turn.session for turn in (parked, owing, continued)}
    assert (Call.objects.get().name, Event.objects.filter(turn__in=[turn.pk for turn in old]).count()) == ("build", 0)


def test_a_dump_loads_back_whole(layover, shop, tmp_path):
    turn = layover.run(shop.agent, call("look", value="\0é"), call("refund", cents=1))
    unload()
    call_command("dumpdata", "sessions_app", output=str(tmp_path / "dump.json"), verbosity=0)
    Session.objects.all().delete()

    call_command("loaddata", tmp_path / "dump.json", verbosity=0)
    engine.approve(turn.calls.open().get())

    assert (layover.resume(turn).state, layover.model.requests[-1].results) == ("completed", ["<\0é>", "<refunded 1>"])
