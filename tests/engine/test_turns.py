"""The main job, on every runtime. Each case is judged by its effect and by what the model received."""

import pytest

from sdk_bridge.testing import call
from sdk_bridge.testing.script import ToolCall
from sessions_app import engine
from sessions_app.agents import Sandbox
from sessions_app.conf import options
from sessions_app.models import Runtime
from tests.support import clis
from tests.support.shop import agent_with, post

pytestmark = pytest.mark.parametrize("version", [*clis.EVERY, clis.WHOLE], indirect=True)


def shell(command):
    return call("bash", command=command, description="a test")


def workspace(turn):
    return options().WORKSPACES / str(turn.session_id)


def test_a_prompt_is_answered_and_the_protocol_is_kept(layover, shop, version):
    turn = layover.run(shop.agent, "Hello.")

    protocol = 2 if version == clis.PROTOCOL_2 else 3
    assert (turn.state, turn.output, turn.session.protocol_version) == ("completed", "Hello.", protocol)
    assert list(Runtime.objects.values_list("cli_version", "reported_protocol")) == [(version.split("+")[0], protocol)]


def test_a_tool_runs_once_and_the_model_reads_its_result(layover, shop):
    turn = layover.run(shop.agent, call("look", value="a"), "Found.")

    assert (turn.state, turn.output, shop.ran) == ("completed", "Found.", ["a"])
    assert [request.results for request in layover.model.requests] == [[], ["<a>"]]
    assert turn.calls.get().handed_over_at


def test_parallel_calls_reach_the_model_together_and_in_order(layover, shop):
    turn = layover.run(shop.agent, [call("look", value=value) for value in "abc"])

    assert (turn.state, sorted(shop.ran)) == ("completed", ["a", "b", "c"])
    assert len(layover.model.requests) == 2
    assert sorted(layover.model.requests[-1].results) == ["<a>", "<b>", "<c>"]


def test_a_tool_that_needs_approval_runs_only_once_approved(layover, shop):
    turn = layover.run(shop.agent, call("refund", cents=5))
    approval = turn.calls.get()
    assert (turn.state, approval.kind, approval.arguments, shop.ran) == ("parked", "permission", {"cents": 5}, [])

    engine.approve(approval)

    assert (layover.resume(turn).state, shop.ran) == ("completed", [5])
    assert layover.model.requests[-1].results == ["<refunded 5>"]


def test_a_denied_tool_does_not_run_and_the_model_reads_the_reason(layover, shop):
    turn = layover.run(shop.agent, call("refund", cents=5))

    engine.deny(turn.calls.get(), "too much")

    assert (layover.resume(turn).state, shop.ran) == ("completed", [])
    assert layover.model.requests[-1].results == ["The call was denied (reason: too much). The tool did not run."]


def test_a_deferred_call_parks_until_its_callback(layover, shop, client):
    turn = layover.run(shop.agent, call("build"))
    job = turn.calls.get()
    assert (turn.state, job.state, job.lease_until, turn.session.lease_until) == ("parked", "pending", None, None)
    assert [(ctx.call_id, ctx.callback_url) for ctx in shop.ran] == [(str(job.id), job.callback_url)]

    assert post(client, job, output={"green": True}).status_code == 202

    assert layover.resume(turn).state == "completed"
    assert layover.model.requests[-1].results == ['{"green": true}']


def test_an_approved_shell_command_runs_in_the_sessions_own_folder(layover, shop):
    turn = layover.run(shop.agent, shell("echo made > file; cat file"))
    approval = turn.calls.get()
    assert (approval.name, approval.arguments["command"]) == ("bash", "echo made > file; cat file")
    assert not (workspace(turn) / "file").exists()

    engine.approve(approval)

    assert layover.resume(turn).state == "completed"
    assert (workspace(turn) / "file").read_text() == "made\n"
    assert layover.model.requests[-1].results[0].startswith("made")


@pytest.mark.parametrize("reason", ["not today", ""])
def test_a_denied_shell_command_does_not_run_and_the_model_goes_on(layover, shop, reason):
    turn = layover.run(shop.agent, shell("touch file"), "Understood.")

    engine.deny(turn.calls.get(), reason)

    assert layover.resume(turn).output == "Understood."
    assert not (workspace(turn) / "file").exists()
    assert (reason or "denied") in layover.model.requests[-1].results[0]


def test_an_approved_shell_command_does_not_wait_for_a_slower_sibling(layover, shop, client):
    turn = layover.run(shop.agent, [call("build"), shell("touch file")])

    engine.approve(turn.calls.get(name="bash"))
    assert layover.resume(turn).state == "parked"
    assert (workspace(turn) / "file").exists()

    post(client, turn.calls.get(name="build"), output="built")
    assert layover.resume(turn).state == "completed"
    assert layover.model.requests[-1].results.count("built") == 1


def test_a_built_in_tool_may_ask_more_than_once(layover, tmp_path):
    (outside := tmp_path / "outside").write_text("far away")
    agent = agent_with(builtin_tools=["view"], sandbox=Sandbox(read=[outside]))
    turn = layover.run(agent, call("view", path=str(outside)))

    while turn.state == "parked":
        engine.approve(turn.calls.open().get())
        turn = layover.resume(turn)

    assert "far away" in layover.model.requests[-1].results[0]


def test_the_shell_sees_none_of_the_workers_secrets(layover, shop):
    turn = layover.run(shop.agent, shell("env"))
    engine.approve(turn.calls.get())
    layover.work()

    environment = layover.model.requests[-1].results[0]
    assert "PATH=" in environment
    assert "LAYOVER_HOME" not in environment
    assert "DJANGO_SETTINGS_MODULE" not in environment


def test_an_agent_gets_only_its_own_tools_and_instructions(layover):
    turn = layover.run(agent_with(instructions="Be brief."), shell("touch file"))

    request = layover.model.requests[-1]
    assert (turn.state, turn.calls.count(), request.tools) == ("completed", 0, {})
    assert request.messages[0] == ("system", "Be brief.")


def test_prompts_queue_behind_a_parked_turn_and_see_its_conversation(layover, shop):
    first = layover.run(shop.agent, call("refund", cents=1), "First.")
    second = layover.run(first.session, "Second.")
    assert second.state == "queued"

    engine.approve(first.calls.get())

    assert layover.resume(second).output == "Second."
    assert ("assistant", "First.") in layover.model.requests[-1].messages


def test_a_model_may_reuse_a_tool_call_id(layover, shop):
    turn = layover.run(shop.agent, ToolCall("look", {"value": "a"}, "same"), ToolCall("look", {"value": "b"}, "same"))

    assert (turn.state, shop.ran) == ("completed", ["a", "b"])
    assert layover.model.requests[-1].results[-1] == "<b>"


def test_awkward_text_passes_through(layover, shop):
    turn = layover.run(shop.agent, call("look", value="a\0b\x85c\u2028d😀"), "fine\0", prompt="go\0 \x85 مرحبا")

    assert (turn.state, turn.output, shop.ran) == ("completed", "fine\0", ["a\0b\x85c\u2028d😀"])
    assert layover.model.requests[-1].results == ["<a\0b\x85c\u2028d😀>"]
