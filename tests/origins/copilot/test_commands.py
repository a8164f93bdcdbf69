"""An approved command runs once, whatever happens during it or after it."""

import threading
from concurrent.futures import wait

import psutil
import pytest
from django.db import transaction

from sdk_bridge.copilot.conversation import Conversation
from sdk_bridge.testing import Fail, call, in_order
from sessions_app import engine
from sessions_app.engine.db.locks import lock_session
from sessions_app.models import Call, Session
from sessions_app.origins.copilot.recorder import Recorder
from tests.support import clis
from tests.support.races import in_thread
from tests.support.rows import fresh
from tests.support.runtimes import started_for
from tests.support.shop import agent_with, expire, skip_back_off, unload
from tests.support.waiting import eventually


@pytest.fixture
def log(tmp_path):
    (log := tmp_path / "log").touch()
    return log


@pytest.fixture
def kill_runtime(layover, shop, supervisor):
    return lambda: psutil.Process(started_for(supervisor, layover.use(shop.agent)).runtime.process.pid).kill()


@pytest.fixture
def slow_command(log, tmp_path):
    """It ends once there is a file named `gate`."""
    return bash(f"echo start >> {log}; until [ -e {tmp_path}/gate ]; do sleep 0.05; done; echo end | tee -a {log}")


@pytest.fixture
def during_command(layover, log):
    """Does the waiting work, and `harm` once a command has started."""

    def during_command(harm):
        starts = log.read_text().count("start")
        harming = in_thread(lambda: eventually(lambda: log.read_text().count("start") > starts) and harm())
        layover.work()
        harming.result()

    return during_command


@pytest.fixture
def cut_short(layover, shop, slow_command, during_command, kill_runtime):
    """A turn whose runtime died in its command. Returns the call that stands for that."""

    def cut_short(*other_calls):
        turn = layover.run(shop.agent, [slow_command, *other_calls], "Over.")
        engine.approve(next(each for each in turn.calls.all() if each.arguments == slow_command.arguments))
        during_command(kill_runtime)
        go_on(layover, turn)
        return turn.calls.get(kind="command")

    return cut_short


def bash(command, **more):
    return call("bash", command=command, description="-", **more)


def go_on(layover, turn):
    skip_back_off(layover)
    return layover.resume(turn)


@pytest.mark.parametrize("version", [clis.CURRENT, clis.PROTOCOL_2], indirect=True)
def test_a_command_that_is_cut_short_waits_for_an_operator(layover, cut_short, log, admin_client):
    command = cut_short()
    assert (command.state, command.turn.state, "gate" in command.arguments["command"]) == ("unknown", "parked", True)
    assert "bash in shop" in admin_client.get("/admin/sessions_app/").text

    engine.resolve(command, "It had finished.")

    assert (layover.resume(command.turn).state, log.read_text()) == ("completed", "start\n")
    assert layover.model.requests[-1].text.count("It had finished.") == 1


def test_a_command_that_nobody_settles_times_out(layover, cut_short, log):
    expire(command := cut_short())

    assert (go_on(layover, command.turn).output, log.read_text()) == ("Over.", "start\n")
    assert layover.model.requests[-1].results == ["The call timed out. It had started, so it may have taken effect."]


def test_an_operator_can_run_it_again_as_often_as_it_is_cut_short(
    layover, cut_short, during_command, kill_runtime, log, tmp_path
):
    engine.retry_call(first := cut_short())
    during_command(kill_runtime)
    turn = go_on(layover, first.turn)
    (tmp_path / "gate").touch()

    engine.retry_call(turn.calls.get(state="unknown"))

    assert (layover.resume(turn).output, log.read_text()) == ("Over.", "start\n" * 3 + "end\n")
    assert [result.split()[0] for result in layover.model.requests[-1].results] == ["end"]


def test_its_result_is_read_with_those_of_the_steps_other_calls(layover, cut_short, log):
    command = cut_short(bash(f"echo second | tee -a {log}"), call("refund", cents=1))
    engine.resolve(command, "<first>", failed=True)
    assert layover.resume(command.turn).state == "parked"

    for approval in command.turn.calls.awaiting_approval():
        engine.approve(approval)
        turn = layover.resume(command.turn)

    first, second, third = layover.model.requests[-1].results
    assert (first, second.split()[0], third) == ("The call failed: <first>", "second", "<refunded 1>")
    assert (turn.output, log.read_text()) == ("Over.", "start\nsecond\n")


def test_a_cancel_tells_the_next_turn_that_it_may_have_taken_effect(layover, cut_short):
    engine.cancel(session := cut_short().session)

    assert layover.run(session, "Noted.").output == "Noted."
    assert "may have taken effect" in layover.model.requests[-1].results[0]


def test_of_two_commands_only_the_one_that_had_not_ended_is_unknown(
    layover, shop, slow_command, during_command, kill_runtime, log
):
    turn = layover.run(shop.agent, [bash("echo quick"), slow_command])
    for approval in turn.calls.all():
        engine.approve(approval)

    during_command(lambda: eventually(turn.entries.filter(kind="output").exists) and kill_runtime())

    quick, slow = go_on(layover, turn).calls.filter(kind="command").order_by("state")
    assert (quick.terminal_event.output.split()[0], slow.state) == ("quick", "unknown")


@pytest.mark.parametrize("gateway", [True, False])
@pytest.mark.parametrize("harm", ["runtime dies", "model fails"])
def test_trouble_after_a_command_repeats_nothing_and_needs_nobody(
    request, layover, shop, kill_runtime, log, monkeypatch, harm, gateway
):
    def add(recorder, events, **options):
        heard.update(event.type for event in events)
        record(recorder, events, **options)

    def model(_):
        if not is_over:
            # The runtime's own request may overtake that event. Killed just then, the outcome is rightly unknown.
            eventually(lambda: gateway or "tool.execution_complete" in heard)
            return kill_runtime() or "Lost." if harm == "runtime dies" else Fail(408)
        return "Over."

    if not gateway:
        request.getfixturevalue("without_gateway")
    is_over, heard, record = False, set(), Recorder.add
    monkeypatch.setattr(Recorder, "add", add)
    turn = layover.run(shop.agent, bash(f"echo ran | tee -a {log}"), model)
    engine.approve(turn.calls.get())
    layover.work()
    is_over = True

    assert (go_on(layover, turn).state, log.read_text()) == ("completed", "ran\n")
    assert [result.split()[0] for result in layover.model.requests[-1].results] == ["ran"]


@pytest.mark.parametrize(("tool", "kinds"), [("create", ["permission", "command"]), ("view", ["permission"])])
def test_a_tool_that_writes_is_a_command_and_one_that_reads_is_repeated(layover, monkeypatch, tmp_path, tool, kinds):
    def answer_and_die(conversation, *arguments):
        monkeypatch.undo()
        conversation.answer(*arguments)
        conversation.runtime.close()
        conversation.runtime.raise_if_gone()

    (folder := tmp_path / "folder").mkdir()
    use = call("create", path=f"{folder}/new", file_text="-") if tool == "create" else call("view", path=str(folder))
    turn = layover.run(agent_with(builtin_tools=[tool], working_folder=lambda session: folder), use)
    engine.approve(turn.calls.get())
    monkeypatch.setattr(Conversation, "answer", answer_and_die)
    layover.work()

    assert [each.kind for each in go_on(layover, turn).calls.all()] == kinds


def test_an_approval_is_not_used_up_by_a_restore_that_fails(layover, shop, log, tamper, switch_cli):
    turn = layover.run(shop.agent, bash(f"echo ran >> {log}"))
    tamper("failing_resume")
    engine.approve(turn.calls.get())
    layover.work()
    switch_cli(clis.cli())

    assert (go_on(layover, turn).state, log.read_text()) == ("completed", "ran\n")


def test_a_turn_that_is_cancelled_during_its_restore_runs_no_command(layover, shop, log, monkeypatch):
    turn, load = layover.run(shop.agent, bash(f"echo ran >> {log}")), Conversation._load
    unload(layover)
    monkeypatch.setattr(Conversation, "_load", lambda self: (load(self), engine.cancel(turn.session)))

    engine.approve(turn.calls.get())

    assert (layover.resume(turn).state, log.read_text()) == ("cancelled", "")


def test_a_stopping_worker_lets_a_command_finish_and_asks_no_model(
    layover, shop, slow_command, during_command, stopping, log, tmp_path
):
    turn = layover.run(shop.agent, slow_command)
    engine.approve(turn.calls.get())

    def stop():
        stopping.set()
        leased_until = fresh(turn.session).lease_until
        for _ in range(2):  # each renewal is a moment at which it could hand the turn back
            leased_until = eventually(lambda: (now := fresh(turn.session).lease_until) != leased_until and now)  # noqa: B023
        (tmp_path / "gate").touch()

    during_command(stop)
    assert (len(layover.model.requests), Session.objects.due().count()) == (1, 1)
    stopping.clear()

    assert (go_on(layover, turn).state, log.read_text()) == ("completed", "start\nend\n")


@pytest.mark.parametrize("limit", ["SHUTDOWN_SECONDS", "INACTIVITY_SECONDS"])
def test_a_command_that_outlasts_a_limit_is_unknown(
    layover, shop, slow_command, during_command, stopping, configure, limit
):
    turn = layover.run(shop.agent, slow_command)
    engine.approve(turn.calls.get())
    configure(**{limit: 1})

    during_command(stopping.set if limit == "SHUTDOWN_SECONDS" else lambda: None)
    stopping.clear()

    assert go_on(layover, turn).calls.last().state == "unknown"


def test_a_model_that_waits_for_a_command_in_the_background_hears_of_its_end(layover, shop):
    layover.model.default = "It is built."
    turn = layover.run(shop.agent, bash("sleep 1; echo $((6 * 7))", mode="async"), "I will wait.", "-", "It is built.")
    engine.approve(turn.calls.get())

    assert layover.resume(turn).output == "It is built."
    assert layover.model.requests[-1].results[-1].startswith("42")


@pytest.mark.parametrize(
    "how", [{"mode": "async"}, pytest.param({}, marks=pytest.mark.full)], ids=["at once", "after 30 s"]
)
def test_a_model_that_waits_for_a_command_in_the_background_hears_that_it_is_lost(
    layover, shop, slow_command, kill_runtime, log, how
):
    def model(request):
        return "I will check." if "can no longer be followed" in request.text else "I will wait."

    turn = layover.run(
        shop.agent,
        bash(slow_command.arguments["command"], **how),
        in_order(lambda _: kill_runtime() or "Lost.", model),
        model,
    )
    engine.approve(turn.calls.get())
    layover.work()

    assert (go_on(layover, turn).output, log.read_text()) == ("I will check.", "start\n")


def test_a_command_in_the_background_that_had_ended_is_not_called_lost(layover, shop):
    started = [bash(command, mode="async", shellId=name) for name, command in (("a", "sleep 1"), ("b", "sleep 60"))]
    ended = [call("read_bash", shellId="a", delay=20), call("stop_bash", shellId="b")]
    agent = agent_with(
        *shop.agent.tools, builtin_tools=["bash"], approval_rule=lambda each: each.name == "bash" or None
    )
    turn = layover.run(agent, started, ended, call("refund", cents=1), "Over.")
    unload(layover)

    engine.approve(turn.calls.open().get())

    assert (layover.resume(turn).output, len(layover.model.requests)) == ("Over.", 4)


def test_a_stopping_worker_waits_for_a_command_in_the_background_too(layover, shop, stopping, log):
    command = bash(f"sleep 2; echo end >> {log}", mode="async")
    turn = layover.run(shop.agent, command, lambda _: stopping.set() or "I will wait.")
    engine.approve(turn.calls.get())

    layover.work()

    assert log.read_text() == "end\n"


@pytest.mark.postgres
def test_a_hosts_long_transaction_does_not_cut_a_command_short(
    layover, shop, slow_command, during_command, log, tmp_path, monkeypatch
):
    def hold_the_session():
        with transaction.atomic():
            lock_session(turn.session_id)
            eventually(lambda: put_off)
            (tmp_path / "gate").touch()

    turn, put_off = layover.run(shop.agent, slow_command), []
    monkeypatch.setattr(Recorder, "is_due", True)
    monkeypatch.setattr(Recorder, "put_off", lambda self: put_off.append(True))
    engine.approve(turn.calls.get())

    during_command(hold_the_session)

    assert (layover.resume(turn).state, turn.calls.count(), log.read_text()) == ("completed", 1, "start\nend\n")


def test_a_command_in_the_background_neither_fails_its_turn_nor_prompts_the_model_later(
    layover, shop, slow_command, configure, log, tmp_path
):
    configure(INACTIVITY_SECONDS=2)
    turn = layover.run(shop.agent, bash(slow_command.arguments["command"], mode="async"), "It is started.")
    engine.approve(turn.calls.get())
    assert layover.resume(turn).output == "It is started."

    (tmp_path / "gate").touch()
    eventually(lambda: "end" in log.read_text())

    assert layover.run(turn.session, "Next.").output == "Next."
    assert [role for role, _ in layover.model.requests[-1].messages[-2:]] == ["assistant", "user"]
    assert len(layover.model.requests) == 3


@pytest.mark.parametrize(
    ("harm", "state"), [('rm -rf "$TMPDIR"/*', "completed"), ('rm -rf "$COPILOT_HOME"/../*; sleep 20', "parked")]
)
def test_a_command_that_harms_its_runtime_runs_once_and_costs_other_sessions_no_attempt(
    layover, shop, configure, log, harm, state
):
    configure(MAX_ATTEMPTS=1)
    turn, release = layover.run(shop.agent, bash(f"echo ran >> {log}; {harm}")), threading.Event()
    prompts = [layover.model.script(in_order(lambda _: release.wait(30) and "Fine.", "Fine.")) for _ in range(3)]
    others = [engine.start_session("shop", prompt) for prompt in prompts]
    layover.wake_ups.clear()
    waiting = [in_thread(lambda each=each: layover.worker.perform("layover.advance", each.id)) for each in others]
    eventually(lambda: len(layover.model.requests) == 4)

    engine.approve(turn.calls.get())
    layover.work()
    release.set()
    wait(waiting)

    assert (go_on(layover, turn).state, log.read_text()) == (state, "ran\n")
    assert [each.turns.get().output for each in others] == ["Fine."] * 3


def test_a_session_that_kills_every_runtime_is_given_up(layover, shop, configure, monkeypatch):
    turn = layover.run(shop.agent, call("refund", cents=1))
    unload(layover)
    configure(MAX_ATTEMPTS=2)
    monkeypatch.setattr(Conversation, "answer", lambda self, *_: (self.runtime.close(), self.runtime.raise_if_gone()))
    engine.deny(Call.objects.get())

    assert [go_on(layover, turn).state for _ in range(3)] == ["running", "running", "failed"]


def test_so_is_one_whose_runtime_dies_at_every_reply(layover, shop, kill_runtime, configure):
    configure(MAX_ATTEMPTS=1)
    turn = layover.run(shop.agent, lambda _: kill_runtime() or "Lost.")

    assert [go_on(layover, turn).state for _ in range(3)] == ["running", "running", "failed"]
