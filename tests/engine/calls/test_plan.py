from dataclasses import replace

import pytest
from django.utils.translation import gettext_lazy

from sdk_bridge.testing import call
from sessions_app.agents import Deny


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
