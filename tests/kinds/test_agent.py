from datetime import timedelta

import pytest
from django.utils import timezone

from sdk_bridge.testing import Fail, call
from sessions_app import engine
from sessions_app.agents import Agent, ToolContext, ask_user, sleep, tool
from sessions_app.declarations import registry
from sessions_app.declarations.system_checks import check_configuration
from sessions_app.engine.prune import count_prunable, prune
from sessions_app.engine.sessions import cancel_turn
from sessions_app.models import Call, Session, Turn
from tests.support.rows import child_turn, failing_hook, fresh, parked_call
from tests.support.shop import agent_with, past, sub_agent, unload

KIND = "sessions_app.kinds.agent"


@pytest.fixture
def task(layover):
    return lambda name, *steps: call(name, message=layover.model.script(*steps))


@pytest.fixture
def three_deep(layover, task):
    """A parent, its child, and that one's child, which has asked a question."""
    digger = sub_agent("digger", ask_user)
    scout = sub_agent("scout", digger, deadline=timedelta(hours=1))
    return layover.run(agent_with(scout), task("scout", task("digger", call("ask_user", question="Deeper?"))))


def test_a_child_has_its_own_tools_and_approvals_and_its_parents_metadata(layover, task):
    @tool(needs_approval=True)
    def whose(ctx: ToolContext) -> str:
        return ctx.metadata["tenant"]

    step = task("scout", call("whose"), lambda request: f"For {request.results[0]}.")
    turn = layover.run(
        agent_with(sub_agent("scout", whose, instructions="You scout.")), step, metadata={"tenant": "acme"}
    )
    child = turn.calls.get().child
    assert (child.agent, child.parent, list(turn.session.children.all())) == ("scout", turn.session, [child])
    assert "You scout." in layover.model.requests[-1].text
    assert set(Session.objects.with_metadata(tenant="acme")) == {turn.session, child}

    engine.approve(child.calls.get())
    unload(layover)

    assert (layover.resume(turn).state, layover.model.requests[-1].results) == ("completed", ["For acme."])
    assert turn.calls.get().terminal_event.usage["inputTokens"] == child.turns.get().usage.input_tokens > 0


def test_children_wait_side_by_side_and_end_in_any_order(layover, task):
    naps = [task("scout", call("sleep", seconds=seconds), f"<{seconds}>") for seconds in (200, 100)]
    turn = layover.run(agent_with(sub_agent("scout", sleep)), naps)
    assert Call.objects.open().filter(kind="timer").count() == 2

    layover.pass_time(timedelta(seconds=201))

    assert (fresh(turn).state, layover.model.requests[-1].results) == ("completed", ["<200>", "<100>"])


def test_the_parent_reads_a_childs_failure_which_cannot_then_be_retried_or_prompted(layover, task):
    turn = layover.run(agent_with(sub_agent("scout")), task("scout", Fail(400, "No such model.")))

    (result,) = layover.model.requests[-1].results
    assert (turn.state, result.startswith("The call failed:"), "No such model." in result) == ("completed", True, True)
    with pytest.raises(engine.Conflict, match="has been told"):
        engine.retry_turn((child := turn.calls.get().child).turns.get())
    with pytest.raises(engine.Conflict, match="is a child session"):
        engine.send_prompt(child, "Again.")


def test_a_childs_end_and_its_parents_result_are_one_transaction(layover, monkeypatch):
    child = child_turn()
    monkeypatch.setattr("sessions_app.engine.turns.settle", lambda *arguments, **fields: 1 / 0)

    with pytest.raises(ZeroDivisionError):
        cancel_turn(child)

    assert fresh(child).state == "parked"


def test_an_answer_far_below_comes_up_the_whole_tree(layover, three_deep):
    assert layover.answer(three_deep, "Yes.").state == "completed"
    assert [turn.state for turn in Turn.objects.all()] == ["completed"] * 3


def test_a_cancel_reaches_every_descendant_at_once(three_deep):
    engine.cancel(three_deep.session, actor="ann")

    assert [turn.state for turn in Turn.objects.all()] == ["cancelled"] * 3
    assert {(each.status, each.terminal_event.actor) for each in Call.objects.exclude(kind="tool")} == {
        ("cancelled", "ann")
    }


def test_a_deadline_reaches_every_descendant_and_the_parent_goes_on(layover, three_deep):
    layover.pass_time(timedelta(hours=1))

    assert dict(Turn.objects.values_list("session__agent", "state")) == {
        "shop": "completed",
        "scout": "cancelled",
        "digger": "cancelled",
    }
    assert layover.model.requests[-1].results[0].startswith("The call timed out.")


def test_by_default_a_childs_own_wait_times_out_first(layover, task):
    step = task("scout", call("ask_user", question="?"), lambda request: request.results[0])
    layover.run(agent_with(sub_agent("scout", ask_user)), step)

    layover.pass_time(timedelta(days=8))

    assert layover.model.requests[-1].results == ["The question timed out: nobody answered it."]


def test_a_call_that_is_resolved_by_hand_cancels_its_child(layover, three_deep):
    engine.resolve(three_deep.calls.get(), "By hand.")

    assert (layover.resume(three_deep).state, layover.model.requests[-1].results) == ("completed", ["By hand."])
    assert not Call.objects.open().exists()


def test_a_child_that_is_cancelled_alone_fails_its_parents_call(layover, three_deep):
    engine.cancel(three_deep.calls.get().child)

    assert layover.resume(three_deep).state == "completed"
    assert layover.model.requests[-1].results == ["The call failed: The agent's turn was cancelled."]


def test_an_agent_that_calls_itself_is_stopped_at_the_depth_limit(layover, task):
    (looper := Agent("looper", description="-", model="scripted", tools=[])).tools.append(looper)
    step = "Bottom."
    for _ in range(5):
        step = task("looper", step, lambda request: request.results[0])

    turn = layover.run(looper, step)

    assert (turn.state, Session.objects.count()) == ("completed", 5)
    assert "looper was not started. Agents can be nested only 4 deep" in layover.model.requests[-1].results[0]


@pytest.mark.parametrize("limit", ["MAX_CHILDREN", "MAX_DESCENDANTS"])
def test_only_so_many_work_at_once_and_the_rest_can_be_called_later(layover, task, monkeypatch, limit):
    monkeypatch.setattr(f"{KIND}.{limit}", 2)

    layover.run(agent_with(sub_agent("scout")), [task("scout", "<ok>")] * 3, task("scout", "<later>"))

    *started, refused, later = layover.model.requests[-1].results
    assert (started, "Only 2 agents" in refused, later) == (["<ok>"] * 2, True, "<later>")


def test_a_blank_task_starts_no_child(layover):
    layover.run(agent_with(sub_agent("scout")), call("scout", message=" "))

    assert (Session.objects.count(), "must be text that is not empty" in layover.model.requests[-1].text) == (1, True)


@pytest.mark.no_runtime
@pytest.mark.usefixtures("layover")
class TestWithoutARuntime:
    def test_a_sub_agent_is_found_through_its_parent_and_checked(self, layover):
        nameless = Agent("scout", model="scripted", provider=layover.model.provider, deadline=5)

        with registry.registered(agent_with(nameless, provider=layover.model.provider)):
            assert registry.find("scout") is nameless
            assert [message.msg for message in check_configuration()] == [
                "The agent scout is a tool here, and has no description.",
                "scout has the deadline 5.",
            ]

    def test_a_child_whose_handler_keeps_killing_workers_fails_its_parents_call(self, layover):
        child = child_turn()
        parked_call("tool", turn=child, state="running", lease_until=past(), attempts=10, tool_idempotent=True)

        layover.sweep()

        assert "Gave up on build" in fresh(child.session.parent_call).terminal_event.output

    def test_a_tree_is_pruned_whole_or_not_at_all(self):
        grandchild = child_turn(child := child_turn())
        engine.cancel(child.session.parent)
        hook, later = failing_hook(grandchild), timezone.now() + timedelta(days=1)
        assert (count_prunable(later), sum(prune(later, 1))) == (0, 0)
        hook.delete()
        prompt = engine.send_prompt(child.session.parent, "More.")
        assert (count_prunable(later), sum(prune(later, 1))) == (0, 0)
        cancel_turn(prompt)

        assert (count_prunable(later), sum(prune(later, 1)), Session.objects.count()) == (3, 3, 0)
