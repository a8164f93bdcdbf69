import sys
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest
from celery import current_app

from sessions_app.agents import Agent, Provider, RemoteAgent, Sandbox, tool
from sessions_app.declarations import registry
from sessions_app.declarations.system_checks import check_configuration

PROVIDER = Provider(base_url="http://127.0.0.1:1/v1")


def agent(*tools, name="shop", **options):
    return Agent(name, **{"model": "m", "provider": PROVIDER, "tools": tools, **options})


def remote(**options):
    return RemoteAgent("far", **{"description": "-", "url": "https://far.example", **options})


def hidden(value: "Missing") -> None: ...  # noqa: F821
def fine(value: int) -> None: ...
def bare(value) -> None: ...
def spread(*values: int) -> None: ...
def opaque(value: Agent) -> None: ...
async def awaited(): ...
async def awaited_with_user(user): ...


def complaints(*agents):
    with registry.registered(*agents):
        return [f"{message.msg} {message.hint}" for message in check_configuration()]


@pytest.mark.parametrize(
    ("agents", "words"),
    [
        ([agent(), agent()], "2 agents are named 'shop'. Rename one."),
        ([agent(name="a shop")], "'a shop' is not a valid agent name."),
        ([agent(tool(fine), tool(fine))], "2 tools are named 'fine'."),
        ([agent(fine)], "Decorate it with @tool."),
        ([agent(tool(bare))], "`value` has no annotation"),
        ([agent(tool(spread))], "`values` is a variadic positional parameter"),
        ([agent(tool(opaque))], "The signature of opaque gives no schema"),
        ([agent(tool(deadline=timedelta(-1))(fine))], "Use a positive datetime.timedelta."),
        ([agent(tool(hidden))], "name 'Missing' is not defined"),
        ([agent(tool(name=7, description="-")(fine))], "7 is not a valid tool name."),
        ([agent(tool(description=("One.", "Two."))(fine))], "The description of fine is a tuple."),
        ([agent(tool(needs_approval=lambda arguments: False)(fine))], "give the agent an `approval_rule`"),
        ([agent(tool(idempotent="false")(fine))], "`idempotent` of fine is 'false', which would always count as true."),
        ([agent(remote(needs_approval=lambda arguments: False))], "give the agent an `approval_rule`"),
        ([agent(remote(basic_auth="ada:secret"))], "`basic_auth` two texts"),
        ([agent(remote(token=b"secret"))], "`token` is text"),
        ([agent(remote(output_schema=Provider))], "model_json_schema()"),
        ([agent(remote(url=None))], "The URL of far cannot be used."),
        ([agent(builtin_tools=["sql"])], "'sql' cannot be among its `builtin_tools`."),
        ([agent(sandbox=None)], "`sandbox` must be a Sandbox, or False, not NoneType."),
        ([agent(sandbox=Sandbox(hosts="github.com"))], "`hosts` must be a list, not str."),
        ([agent(sandbox=Sandbox(hosts=["https://github.com"]))], "must be a name, an address or *.example.com"),
        ([agent(sandbox=Sandbox(hosts=["*", "10.0.0.1"]))], "'*' among its sandbox's `hosts` must be a name"),
        ([agent(sandbox=Sandbox(read=["tools"]))], "must be an absolute path."),
        ([agent(sandbox=Sandbox(read=["/"]))], "/ holds other processes' files."),
        ([agent(sandbox=Sandbox(env={"A": "b"}))], "`env` must be a function of the session, not dict."),
        ([agent(skills="skills/")], "`skills` must be a list, not str."),
        ([agent(builtin_tools="bash")], "`builtin_tools` must be a list, not str."),
        ([agent(instructions=("One.", "Two."))], "`instructions` must be text, not tuple."),
        ([agent(approval_rule=True)], "`approval_rule` must be a function"),
        ([agent(provider=replace(PROVIDER, type="antropic"))], "`type`: Input should be 'openai', 'azure' or"),
        ([agent(provider=replace(PROVIDER, base_url="127.0.0.1:1/v1"))], "must begin with http"),
        ([agent(provider=replace(PROVIDER, api_key=None))], "`api_key`: Input should be a valid string"),
        ([agent(provider=replace(PROVIDER, headers={"X-Tries": 3}))], "`headers`: Input should be a valid string"),
        ([agent(provider=replace(PROVIDER, headers={"X Team": "a"}))], "header 'X Team' has no valid name"),
        ([agent(provider=replace(PROVIDER, body={"seed": object()}))], "Its provider's `body`"),
        ([agent(provider=replace(PROVIDER, max_prompt_tokens=-1))], "`max_prompt_tokens` cannot be negative"),
        ([agent(provider=replace(PROVIDER, prices={"m": {"input": 1}}))], "need an `input` and an `output`"),
        ([agent(provider=replace(PROVIDER, api_key=awaited))], "`api_key` must be a plain function"),
        ([agent(serve_owners=awaited_with_user)], "`serve_owners` must be a plain function"),
        ([agent(provider=None)], "COPILOT_GITHUB_TOKEN"),
    ],
)
def test_a_wrong_declaration_is_named_with_its_fix(agents, words):
    (complaint,) = complaints(*agents)

    assert words in complaint


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"LEASE_SECONDS": "soon"}, "LAYOVER['LEASE_SECONDS']: Input should be a valid number"),
        ({"LEASE": 1}, "LAYOVER['LEASE']: there is no such key"),
        ({"PUBLIC_URL": "example.com"}, "LAYOVER['PUBLIC_URL']"),
        ({"PUBLIC_URL": ""}, "LAYOVER_PUBLIC_URL"),
        ({"AGENTS": "no.such.module"}, "Cannot import the agents: No module named 'no'"),
    ],
)
def test_a_wrong_setting_is_named(configure, options, words):
    configure(**options)

    (complaint,) = complaints(agent(tool(deferred=True)(fine)))

    assert words in complaint


class ReadsFromAReplica:
    def db_for_read(self, model, **hints):
        return "replica"


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [("USE_TZ", False, "Set USE_TZ = True."), ("DATABASE_ROUTERS", [ReadsFromAReplica()], 'return "default"')],
)
def test_a_host_setting_that_would_break_leases_is_named(settings, name, value, words):
    setattr(settings, name, value)

    (complaint,) = complaints()

    assert words in complaint


def test_another_database_is_refused(monkeypatch):
    monkeypatch.setattr(
        "sessions_app.declarations.host_checks.connection", SimpleNamespace(vendor="mysql", display_name="MySQL")
    )

    (complaint,) = complaints()

    assert "The default database is MySQL." in complaint


def test_eager_celery_is_told_that_a_worker_is_needed(monkeypatch):
    monkeypatch.setitem(current_app.conf, "task_always_eager", True)

    (complaint,) = complaints()

    assert "Start a Celery worker." in complaint


def test_agents_are_found_in_named_modules_once_each(configure, tmp_path, monkeypatch):
    (tmp_path / "first_agents.py").write_text("from sessions_app.agents import Agent\na = Agent('a', model='m')")
    (tmp_path / "second_agents.py").write_text("from first_agents import *\nb = Agent('b', model='m')")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    configure(AGENTS="first_agents, second_agents,")

    assert [each.name for each in registry.declared()] == ["a", "b"]
