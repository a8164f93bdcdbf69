import pytest

from sdk_bridge.testing import ModelRequest

from . import judge
from .people import Played
from .run import run

pytestmark = pytest.mark.programs


@pytest.mark.timeout(900)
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
