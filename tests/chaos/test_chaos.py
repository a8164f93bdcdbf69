import pytest

from sdk_bridge.testing import ModelRequest

from . import judge
from .owners import failed_by_the_server
from .people import Played
from .run import run


@pytest.mark.programs
@pytest.mark.full
@pytest.mark.long
def test_a_short_round_with_every_kind_of_fault():
    report = run(turns=40, faults=17, seed=1, lease_seconds=5)

    assert not any(count for name, count in report.violations.items() if "recoveries" not in name), str(report)
    assert report.figures["results looked for in the model's requests"] > 40
    assert report.figures["watched calls"] > 10
    assert all(report.figures[f"{kind} calls"] for kind in ("question", "timer", "event", "agent"))


def test_the_judge_can_fail():
    step = {"role": "assistant", "reasoning_content": "Hm.", "tool_calls": [{"id": "1"}]}
    request = ModelRequest({"messages": [step, {"role": "tool", "content": "<twice> <twice> <lie>"}]}, {}, 0)
    asked = {"Hm.": ModelRequest({"messages": [{"role": "user", "content": "Gone."}]}, {}, 0)}
    bad = Played(None, ["lost", "twice", "no"], ["<lie>"], ["no"], {"A": request}, asked, state="completed", output="A")
    starts = [{"tool": "charge", "value": value} for value in ("twice", "twice", "no")]
    starts += [{"tool": "bash", "value": "again"}] * 2

    assert set(judge.violations([bad, Played(None, state="parked")], starts).values()) == {1}


@pytest.mark.parametrize(
    ("steps", "error", "is_exempt"),
    [
        ([], "It was interrupted.", True),
        (["permission.requested", "permission.completed"], "It was interrupted.", True),
        (["permission.requested"], "It was interrupted.", False),
        (["permission.requested", "permission.completed", "external_tool.requested"], "It was interrupted.", False),
        ([], "It timed out.", False),
    ],
)
def test_the_judge_exempts_only_a_call_that_was_interrupted_with_no_request_open(steps, error, is_exempt):
    def event(kind):
        call = {"toolCallId": "c"}
        data = {"permission.requested": {"permissionRequest": call}, "external_tool.requested": call}.get(kind, {})
        return {"type": kind, "data": {"requestId": kind.partition(".")[0], **data}}

    asked = {"type": "assistant.message", "data": {"toolRequests": [{"toolCallId": "c", "arguments": {"value": "v"}}]}}
    end = {"type": "tool.execution_complete", "data": {"toolCallId": "c", "error": {"message": error}}}

    assert failed_by_the_server([asked, *map(event, steps), end]) == ({"c": "v"} if is_exempt else {})
