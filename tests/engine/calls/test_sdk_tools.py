"""Tools from the official SDK's `define_tool`."""

import asyncio
import base64
import subprocess
import sys

import pytest
from copilot import define_tool
from copilot.tools import Tool, ToolBinaryResult, ToolInvocation, ToolResult
from pydantic import BaseModel

from sdk_bridge.testing import call
from sessions_app.declarations.system_checks import check_configuration
from tests.support.files import png
from tests.support.shop import agent_with


class Order(BaseModel):
    number: int


def test_each_form_of_handler_runs_as_under_the_sdk(layover, caplog):
    loops = []

    @define_tool(description="Plain.")
    def plain(params: Order, invocation: ToolInvocation):
        loops.append(asyncio.get_running_loop())
        return {"number": params.number, "session": invocation.session_id}

    @define_tool()
    async def later() -> str:
        loops.append(asyncio.get_running_loop())
        return "Later."

    @define_tool()
    def broken():
        raise ValueError("Only for the log.")

    binary = [ToolBinaryResult(base64.b64encode(png(1)).decode(), "image/png")]
    by_hand = Tool("by_hand", "-", lambda invocation: ToolResult("Look.", binary_results_for_llm=binary))
    steps = (
        call("plain", number=7),
        call("later"),
        call("later"),
        call("plain", number="x"),
        call("broken"),
        call("by_hand"),
    )

    turn = layover.run(agent_with(plain, later, broken, by_hand), *steps)

    request = layover.model.requests[-1]
    assert (request.tools["plain"]["description"], request.tools["plain"]["parameters"]["required"]) == (
        "Plain.",
        ["number"],
    )
    assert request.results[:2] == [f'{{"number": 7, "session": "{turn.session_id}"}}', "Later."]
    assert request.results[3].startswith("The call failed: Invalid tool arguments:\nnumber:")
    assert ("Only for the log." in request.text, "Only for the log." in caplog.text) == (False, True)
    assert (request.files, [each.result.ok for each in turn.calls.all()]) == (
        [png(1)],
        [True] * 3 + [False] * 2 + [True],
    )
    assert loops[0] is not loops[1] is loops[2]  # so a plain function that blocks holds up no other handler


@pytest.mark.no_runtime
def test_what_layover_cannot_honour_is_a_system_check(layover):
    layover.use(agent_with(define_tool("bare", params_type=Order), define_tool("last", is_terminal=True)(lambda: 1)))

    faults = [each.msg for each in check_configuration() if each.is_serious()]

    assert faults == ["bare has no handler.", "last has `is_terminal`, and only the model's answer ends a turn."]


@pytest.mark.programs
def test_layover_imports_neither_the_sdk_nor_mcp_nor_the_prices():
    code = "import django, sys; django.setup(); import sessions_app.urls; "
    code += "print({'copilot', 'mcp', 'genai_prices'} & {*sys.modules})"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
