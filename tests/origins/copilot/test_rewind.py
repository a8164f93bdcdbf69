"""Taking back the end of a conversation, on the real runtime."""

from dataclasses import replace

import pytest

from sdk_bridge.testing import Comment, Fail, Think, call, in_order
from sessions_app import engine
from sessions_app.agents import Provider, ask_user
from sessions_app.declarations import registry
from sessions_app.engine.db.leases import LeaseLost
from sessions_app.engine.worker import Worker
from sessions_app.origins.copilot import rewind
from sessions_app.origins.copilot.origin import Runtimes
from tests.support import clis
from tests.support.book import TASK, Reader
from tests.support.events import raw_events
from tests.support.races import race
from tests.support.rows import ended_turn, lease_on
from tests.support.shop import agent_with, parked_on, skip_back_off


def say(layover, session, *steps):
    return layover.resume(engine.send_prompt(session, layover.model.script(*steps)))


def answers_read(layover):
    return [text for role, text in layover.model.requests[-1].messages if role == "assistant" and text]


def answers_stored(session):
    return [message.text for message in session.messages() if message.role == "assistant"]


@pytest.mark.parametrize("version", clis.EVERY, indirect=True)
def test_the_model_and_the_transcript_lose_what_is_taken_back(layover, shop):
    first = layover.run(shop.agent, call("charge", value="a"), in_order(Think("Hm.", "Paid."), "It is paid."))
    second = say(layover, session := first.session, "Two.")

    edited = layover.resume(rewind.edit_prompt(second, layover.model.script("Three."), []))
    assert (answers_read(layover), second.prompt in layover.model.requests[-1].text) == (["Paid."], False)
    assert answers_stored(session) == ["Paid.", "Three."]

    layover.resume(rewind.regenerate(first))
    say(layover, session, "Four.")
    assert (answers_read(layover), edited.prompt in layover.model.requests[-1].text) == (["It is paid."], False)
    assert (answers_stored(session), shop.ran) == (["It is paid.", "Four."], ["a"])
    assert "<a>" in layover.model.requests[-1].text
    assert engine.usage().requests == len(layover.model.requests)


def test_commentary_goes_with_the_answer_that_it_led_to(layover, shop):
    provider = Provider(base_url=layover.model.url, wire_api="responses")
    steps = Comment("Paying.", call("charge", value="a")), in_order(Comment("Nearly.", "Paid."), "It is paid.")
    with registry.registered(agent := replace(shop.agent, provider=provider)):
        turn = layover.resume(engine.start_session(agent, layover.model.script(*steps)).turns.get())
        assert answers_stored(turn.session) == ["Paying.", "Nearly.", "Paid."]

        layover.resume(rewind.regenerate(turn))

    assert answers_stored(turn.session) == ["Paying.", "It is paid."]


def test_a_runtime_that_makes_its_own_requests_regenerates_too(layover, shop, without_gateway):
    turn = layover.run(shop.agent, call("charge", value="a"), in_order("Paid.", "It is paid."))

    assert layover.resume(rewind.regenerate(turn)).output == "It is paid."
    assert (answers_read(layover), layover.model.requests[-1].results, shop.ran) == ([], ["<a>"], ["a"])


def test_a_worker_that_has_the_old_answer_loaded_does_not_go_on_from_it(layover, shop):
    turn, other = layover.run(shop.agent, in_order("Aye.", "Nay.")), Worker("other")
    try:
        rewind.regenerate(turn)
        other.perform("layover.advance", turn.session_id)
    finally:
        other[Runtimes].supervisor.stop()

    say(layover, turn.session, "Next.")

    assert answers_read(layover) == ["Nay."]
    assert [each.data["content"] for each in raw_events(turn.session, "assistant.message")][:2] == ["Aye.", "Nay."]


def test_a_worker_that_holds_the_session_loses_it(layover, shop):
    turn = layover.run(shop.agent, "One.")
    lease = lease_on(turn.session)

    again = rewind.regenerate(turn)

    with pytest.raises(LeaseLost):
        lease.renew()
    assert layover.resume(again).output == "One."


def test_a_turn_that_failed_after_its_tool_goes_on_from_the_result(layover, shop):
    turn = layover.run(shop.agent, call("charge", value="a"), in_order(Fail(400), Fail(400), "Paid."))

    assert [layover.resume(rewind.regenerate(turn)).state for _ in range(2)] == ["failed", "completed"]

    assert (layover.model.requests[-1].results, shop.ran, answers_stored(turn.session)) == (["<a>"], ["a"], ["Paid."])
    assert say(layover, turn.session, "Next.").output == "Next."


@pytest.mark.parametrize("step", [call("charge", value="a"), call("refund", cents=1), call("ask_user", question="?")])
def test_a_call_that_has_had_no_effect_can_be_taken_back(layover, shop, step):
    turn = parked_on(layover, agent_with(*shop.agent.tools, ask_user), step)
    if step.name == "ask_user":
        skip_back_off(layover)
        layover.work()
        assert turn.calls.filter(kind="question").exists()
    engine.cancel(turn.session)

    assert layover.resume(rewind.edit_prompt(turn, layover.model.script("Fine."), [])).output == "Fine."
    assert (layover.model.requests[-1].results, shop.ran) == ([], [])


@pytest.mark.parametrize("step", [call("look", value="a"), call("build"), call("bash", command=":", description="-")])
def test_a_call_that_may_have_had_an_effect_cannot(layover, shop, step):
    turn = layover.run(shop.agent, step)
    for approval in turn.calls.filter(kind="permission"):
        engine.approve(approval)
    layover.work()
    engine.cancel(turn.session)

    with pytest.raises(engine.Conflict, match=f"{step.name} has run"):
        rewind.edit_prompt(turn, "Again.", [])
    assert list(turn.session.turns.values_list("replaced", flat=True)) == [""]


@pytest.mark.full
def test_an_answer_is_regenerated_after_a_compaction(layover):
    reader = Reader(pages=30)
    turn = layover.run(reader.agent, *[reader] * 40, prompt=TASK)
    layover.model.default = reader

    assert layover.resume(rewind.regenerate(turn)).output == "Read it all."
    assert (reader.summaries > 0, reader.ran, answers_read(layover)) == (True, list(range(1, 31)), [])


@pytest.mark.no_runtime
@pytest.mark.postgres
def test_a_rewind_does_not_take_back_a_prompt_that_has_just_come(layover):
    turn = ended_turn()

    _, redone = race(lambda: engine.send_prompt(turn.session, "Next."), lambda: rewind.regenerate(turn))

    assert (redone, turn.session.turns.exclude(replaced="").count()) == (engine.Conflict, 0)
