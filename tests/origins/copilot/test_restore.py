"""A parked turn is nothing but rows: it goes on in a runtime that has never seen it."""

import json

import pytest

from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.conf import options
from sessions_app.engine.worker import Worker
from sessions_app.models import Checkpoint, Runtime
from sessions_app.origins.copilot import cache
from tests.support import clis
from tests.support.events import raw_events
from tests.support.runtimes import started_for
from tests.support.shop import parked_on, post, unload

on_old_runtimes = pytest.mark.parametrize("version", clis.OLD, indirect=True)


def follow_up(request):
    role, text = request.messages[-1]
    assert role == "user"
    return json.JSONDecoder().raw_decode(text[text.index("[{") :])[0]


def test_a_parked_call_is_answered_in_a_new_runtime(layover, shop, client, supervisor):
    supervisor.stop()  # earlier tests may have left several running
    Runtime.objects.all().delete()
    turn = layover.run(shop.agent, [call("look", value="a"), call("build")], call("look", value="b"))
    supervisor.stop()

    post(client, turn.calls.get(name="build"), output="built")

    assert layover.resume(turn).state == "completed"
    assert [request.results for request in layover.model.requests] == [[], ["<a>", "built"], ["<a>", "built", "<b>"]]
    assert Runtime.objects.count() == 2


@pytest.mark.parametrize("approved", [True, False])
def test_a_shell_permission_is_decided_after_a_restore(layover, shop, approved):
    turn = layover.run(shop.agent, [call("bash", command="touch file", description="-"), call("look", value="a")])
    unload(layover)

    (engine.approve if approved else engine.deny)(turn.calls.get(name="bash"))

    assert layover.resume(turn).state == "completed"
    assert (options().WORKSPACES / str(turn.session_id) / "file").exists() == approved
    assert layover.model.requests[-1].results[1] == "<a>"


def test_a_session_that_went_to_another_worker_and_back_uses_no_stale_copy(layover, shop, monkeypatch):
    session = layover.run(shop.agent, "On A.").session
    with monkeypatch.context() as patch:
        patch.setattr(layover, "worker", Worker())
        layover.run(session, "On B.")
        layover.runtimes.supervisor.stop()

    layover.run(session, "On A again.")

    said = [text for role, text in layover.model.requests[-1].messages if role == "assistant"]
    assert said == ["On A.", "On B."]


def test_a_copy_that_has_waited_too_long_is_restored_instead(layover, shop, tamper, tmp_path, monkeypatch):
    tamper("nothing", str(tmp_path / "wire"))
    turn = layover.run(shop.agent, call("look", value="a"), call("refund", cents=1))
    assert "session.resume" not in (tmp_path / "wire").read_text()
    monkeypatch.setattr(cache, "MAX_SECONDS", 0)

    engine.deny(turn.calls.open().get())

    assert layover.resume(turn).state == "completed"
    assert "session.resume" in (tmp_path / "wire").read_text()


def test_only_so_many_sessions_stay_loaded(layover, shop, supervisor):
    for _ in range(cache.MAX_LOADED + 2):
        layover.run(shop.agent, call("refund", cents=1))

    assert (
        len(list(started_for(supervisor, layover.use(shop.agent)).runtime.sessions_folder.glob("*/events.jsonl")))
        == cache.MAX_LOADED
    )


def test_a_lost_checkpoint_never_becomes_a_new_conversation(layover, shop):
    session = layover.run(shop.agent, "Hello.").session
    unload(layover)
    Checkpoint.objects.all().delete()

    turn = layover.run(session, "Who are you?")

    assert (turn.state, len(layover.model.requests)) == ("failed", 1)
    assert "checkpoints hold 0 of" in turn.error


@on_old_runtimes
def test_results_follow_in_one_message_where_calls_cannot_be_restored(layover, shop, client):
    turn = layover.run(shop.agent, [call("build"), call("refund", cents=2)], call("look", value="a"), "Both done.")
    unload(layover)
    post(client, turn.calls.get(name="build"), output="built")
    assert (layover.resume(turn).state, len(layover.model.requests)) == ("parked", 1)

    engine.approve(turn.calls.get(name="refund"))

    assert layover.resume(turn).output == "Both done."
    _, resumed, last = layover.model.requests
    assert resumed.results == ["Started. The result follows in the next message."] * 2
    assert {(entry["tool"], entry["result"]) for entry in follow_up(resumed)} == {
        ("build", "built"),
        ("refund", "<refunded 2>"),
    }
    assert (last.text.count("built"), turn.session.turns.count()) == (1, 1)


@on_old_runtimes
def test_a_built_in_permission_lapses_where_it_cannot_be_restored(layover, shop):
    turn = layover.run(shop.agent, call("bash", command="touch file", description="-"))
    unload(layover)

    engine.approve(turn.calls.get())

    assert layover.resume(turn).state == "completed"
    assert not (options().WORKSPACES / str(turn.session_id) / "file").exists()
    assert "lapsed" in follow_up(layover.model.requests[-1])[0]["result"]


@on_old_runtimes
def test_a_session_started_on_an_old_cli_goes_on_under_a_new_one(layover, shop, client, switch_cli):
    turn = layover.run(shop.agent, call("look", value="a"), call("build"), call("refund", cents=3))
    switch_cli(clis.cli())

    post(client, turn.calls.get(name="build"), output="built")
    layover.work()
    unload(layover)
    engine.approve(turn.calls.get(name="refund"))

    turn = layover.resume(turn)
    assert (turn.state, turn.session.runtime.cli_version) == ("completed", clis.CURRENT)
    assert [layover.model.requests[-1].text.count(result) for result in ("<a>", "built", "<refunded 3>")] == [1, 1, 1]


def test_sessions_whose_handlers_are_about_to_run_are_not_unloaded_for_others(layover, shop, monkeypatch):
    monkeypatch.setattr(cache, "MAX_LOADED", 1)
    turn = parked_on(layover, shop.agent, call("look", value="a"))
    for _ in range(2):
        layover.run(shop.agent, "Hello.")

    layover.sweep()

    assert (layover.resume(turn).state, len(raw_events(turn, "session.resume"))) == ("completed", 0)
