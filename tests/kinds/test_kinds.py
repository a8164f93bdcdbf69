import re
import shutil
import subprocess
import sys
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


@pytest.mark.programs
@pytest.mark.full
def test_the_architecture_pages_kind_and_source_work_as_written(tmp_path):
    def run(*command):
        done = subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    shutil.copytree(ROOT / "sessions_app", tmp_path / "sessions_app")
    shutil.copytree(ROOT / "tests/support", tmp_path / "tests/support")
    page, models = (ROOT / "docs/architecture.md").read_text(), tmp_path / "sessions_app/models/call.py"
    files = dict(re.findall(r"```python\n# (\S+)\n(.*?)```", page, re.DOTALL))
    for name, code in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(code)
    line = re.search(r"Register it with the line `(.*?)`", page)[1]
    models.write_text(models.read_text().replace('TOOL = "tool"', f'TOOL = "tool"\n        {line}'))

    run("-m", "pytest", "--ds", "sessions_app.site.settings", *(name for name in files if name.startswith("tests/")))
    run("-m", "django", "makemigrations", "--check", "--dry-run", "--settings", "sessions_app.site.settings")
