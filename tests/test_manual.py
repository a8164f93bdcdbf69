"""The code of the how-tos, run as it is printed. The names that it takes from the reader's project are given here."""

import inspect
import os
import re
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest.mock import Mock

import pytest

from sessions_app import engine
from sessions_app.agents import Agent, Provider, tool
from sessions_app.testing import call
from tests.support import mcp_servers
from tests.support.coding import bash, results
from tests.support.console import CONSOLE, listed
from tests.support.files import png
from tests.support.repositories import git, repository, write
from tests.support.rows import user_with

DOCS = Path(__file__).parents[1] / "docs"


@tool
def find_order(order_id: int) -> str:
    return "On its way."


@tool(needs_approval=True)
def refund(order_id: int) -> str: ...


class Tenants(dict):
    def create(self, **fields):
        return self.setdefault(fields["slug"], SimpleNamespace(**fields, may_refund=True, save=lambda: None))

    def get(self, slug):
        return self[slug]


@pytest.fixture
def page(request, layover, monkeypatch):
    """Runs a page's Python, and returns its module. `run_tests` then runs the tests that it has."""

    def page(name, section="", **names):
        text = (DOCS / name).read_text()
        text = text.partition(f"## {section}")[2].partition("\n## ")[0] if section else text
        module = ModuleType("access")
        monkeypatch.setitem(sys.modules, "shop.access", module)
        usual = {"openai": Provider(base_url="https://api.openai.com/v1"), "find_order": find_order, "refund": refund}
        vars(module).update(usual, Tenant=SimpleNamespace(objects=Tenants()), **names)
        exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), vars(module))
        tests = [each for key, each in vars(module).items() if key.startswith("test_")]
        assert tests

        def run_tests():
            for test in tests:
                test(*map(request.getfixturevalue, inspect.signature(test).parameters))

        module.run_tests = run_tests
        return module

    return page


@pytest.mark.parametrize(
    "place", [["tenants.md"], ["answers.md"], ["usage.md"], ["tools.md", "Tools of the official SDK"]]
)
def test_a_page_works_as_it_is(page, place):
    page(*place).run_tests()


def test_owners(page, configure, client, django_user_model):
    configure(**(module := page("owners.md", Ticket=(tickets := Mock()))).LAYOVER)
    module.run_tests()
    tickets.objects.filter.assert_called_once_with(pk=7, customer=django_user_model.objects.get().pk)

    engine.start_session("support", "Another's.", metadata={"tenant": "globex"})
    client.force_login(staff := user_with("view_session"))
    assert listed(client.get(f"{CONSOLE}session/")) == []
    staff.groups.set((ana := django_user_model.objects.get(username="ana")).groups.all())
    assert [each.owner for each in listed(client.get(f"{CONSOLE}session/"))] == [ana]


def test_files(page):
    page("files.md", PHOTO=png(1), draw_label=png).run_tests()


def test_coding(page, layover, tmp_path, settings):
    origin, checkouts = repository(tmp_path / "origin", {"AGENTS.md": "Use tabs."}), tmp_path / "checkouts"
    commit = git(origin, "rev-parse", "HEAD").strip()
    git(write(origin, {"AGENTS.md": "Use spaces."}), "commit", "-qam", "Later")
    checkouts.mkdir()
    (module := page("coding.md", CHECKOUTS=checkouts, REPOSITORY=origin, token_for=lambda session: "-" * 7)).run_tests()
    skill = re.search(r"```markdown\n(.*?)```", (DOCS / "coding.md").read_text(), re.DOTALL)[1]
    settings.BASE_DIR = write(tmp_path / "site", {"skills/release-notes/SKILL.md": skill})

    engine.approve(layover.run(module.builder, bash("echo ${#GH_TOKEN}")).calls.get())
    layover.work()
    assert results(layover) == ["7"]

    script = layover.model.script(call("skill", skill="release-notes"), bash("pwd"))
    session = engine.start_session(layover.use(module.mender), script, metadata={"commit": commit})
    engine.approve(layover.resume(turn := session.turns.get()).calls.get())
    assert layover.resume(turn).state == "completed" and results(layover)[-1] == str(checkouts / str(session.id))
    assert all(words in layover.model.requests[-1].text for words in ("Use tabs.", "that users will notice"))


def test_mcp(page, layover, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(mcp_servers.GIT).parent}{os.pathsep}{os.environ['PATH']}")
    with mcp_servers.EverythingOverHTTP() as crm:
        (module := page("mcp.md", CHECKOUT=mcp_servers.repository(tmp_path / "repo"), CRM_URL=crm.url)).run_tests()

        module.Tenant.objects.create(slug="acme", key="acme-key")
        agent = Agent("sales", model="-", configure=module.with_crm)
        turn = layover.run(agent, call("crm_echo", message="hi"), metadata={"tenant": "acme"})
    assert turn.calls.get().result.output == "Echo: hi"


def test_chat(page, configure):
    configure(API_AUTHENTICATION=["rest_framework.authentication.SessionAuthentication"])
    page("chat.md").run_tests()


def test_streaming(page, shop):
    page("streaming.md", support=shop.agent).run_tests()
