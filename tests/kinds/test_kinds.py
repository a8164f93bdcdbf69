import re
from dataclasses import replace

import pytest

from sdk_bridge.testing.script import ToolCall
from sessions_app.declarations.system_checks import check_configuration
from sessions_app.declarations.tool_sources import ToolSource
from sessions_app.engine.calls.kind import KINDS as REGISTERED
from sessions_app.models import Call
from tests.support.deployment import ROOT
from tests.support.shop import agent_with

KINDS = ROOT / "sessions_app/kinds"
# Such as `call.kind == "remote"`, `call.kind in (...)` and `match call.kind`.
BRANCH = re.compile(r"""\b(call|row|self)\.kind *([=!]= *(Call\.|["'])|(not )?in )|match call\.kind\b""")


def test_each_kind_has_its_file():
    assert {path.stem for path in KINDS.glob("*.py")} - {"__init__"} == set(Call.Kind.values) == set(REGISTERED)


def test_nothing_else_branches_on_a_kind():
    files = [*(ROOT / "sessions_app").rglob("*.py"), *(ROOT / "templates").rglob("*.html")]

    assert BRANCH.search("if call.kind == Call.Kind.REMOTE:") and BRANCH.search('{% if row.kind != "tool" %}')
    assert [
        path.name
        for path in files
        if path.parent.name not in ("kinds", "migrations", "models") and BRANCH.search(path.read_text())
    ] == []


def test_built_in_calls_that_share_an_id_are_denied_with_the_reason(layover, shop):
    commands = [ToolCall("bash", {"command": f"touch {name}", "description": "-"}, "same") for name in "ab"]

    turn = layover.run(shop.agent, commands)

    assert (turn.state, {each.status for each in turn.calls.all()}) == ("completed", {"failed"})
    assert "have the same id" in layover.model.requests[-1].text


@pytest.mark.no_runtime
@pytest.mark.parametrize(
    ("change", "fault"),
    [({"kind": "tol"}, "look has the unknown kind 'tol'."), ({"handler": None}, "look has no handler.")],
)
def test_a_description_that_cannot_work_fails_a_system_check(layover, shop, change, fault):
    class Source(ToolSource):
        name = "source"

        def describe(self):
            yield replace(shop.agent.described_tool("look"), **change)

    layover.use(agent_with(Source()))

    assert [message.msg for message in check_configuration()] == [fault]
