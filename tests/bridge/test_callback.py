import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdk_bridge.eve.callback import InvalidCallback, parse_callback
from tests.support.strategies import json_values

NAMES = {"callId": "c1", "subagentName": "scout"}
USAGE = {"inputTokens": 9, "outputTokens": 4, "cacheReadTokens": 2, "cacheWriteTokens": 0}


def completed(**fields):
    return {**NAMES, "event": {"status": "termination", "kind": "session.completed", **fields}}


def failed(**fields):
    return completed(kind="session.failed", **fields)


@pytest.mark.parametrize(
    ("body", "result"),
    [
        (completed(output={"a": 1}), {"output": {"a": 1}}),
        (completed(), {"output": ""}),
        (completed(output=None), {"output": ""}),
        (completed(output=False), {"output": False}),
        ({**completed(output=1, novel=1), "novel": 1, "sessionId": "s"}, {"output": 1}),
        (completed(output=1, usage={**USAGE, "novel": 1}), {"output": 1, "usage": USAGE}),
        (completed(output=1, usage={**USAGE, "inputTokens": "many"}), {"output": 1}),
        (completed(output=1, usage={**USAGE, "inputTokens": -1}), {"output": 1}),
        (completed(output=1, usage={**USAGE, "inputTokens": True}), {"output": 1}),
        (completed(output=1, usage={"inputTokens": 1}), {"output": 1}),
        (failed(error={"code": "X"}, usage=USAGE), {"isError": True, "output": {"code": "X"}}),
        (failed(error=None), {"isError": True, "output": None}),
        (failed(), {"isError": True, "output": {"code": "REMOTE_AGENT_FAILED", "message": "Remote agent failed."}}),
    ],
)
def test_an_envelope_is_projected_into_a_result(body, result):
    assert parse_callback(body).result() == {"kind": "subagent-result", **NAMES, **result}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (None, "Expected a JSON object."),
        ("text", "Expected a JSON object."),
        ([], "Missing callback callId."),
        ({**completed(), "callId": 7}, "Missing callback callId."),
        ({**completed(), "subagentName": ""}, "Missing callback subagentName."),
        (NAMES, "Missing callback event."),
        (completed(status="working"), "Unsupported callback event status."),
        (completed(status="other"), "Unsupported callback event status."),
        ({**NAMES, "event": {"kind": "session.completed"}}, "Unsupported callback event status."),
        (completed(kind="turn.completed"), "Unsupported callback kind."),
    ],
)
def test_a_bad_envelope_gets_eves_message(body, message):
    with pytest.raises(InvalidCallback) as caught:
        parse_callback(body)

    assert str(caught.value) == message


@given(st.dictionaries(st.sampled_from(["status", "kind", "output", "usage"]), json_values))
def test_only_a_termination_parses_and_its_output_is_untouched(event):
    try:
        end = parse_callback(completed(**event))
    except InvalidCallback:
        assert "status" in event or "kind" in event
    else:
        assert not {"status", "kind"} & set(event)
        assert end.outcome.output == ("" if event.get("output") is None else event["output"])
