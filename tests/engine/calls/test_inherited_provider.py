"""A child session gets the provider, and the refusal, of the `configure` above it."""

from dataclasses import replace
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from sdk_bridge.testing import Fail, ScriptedModel, call
from sessions_app import engine
from sessions_app.agents import Agent, Provider, Refuse, tool
from sessions_app.declarations import registry
from sessions_app.declarations.system_checks import check_configuration
from sessions_app.engine.calls.session_agent import SetUpFailed, configured
from sessions_app.engine.requirements import ANY_TOOL
from sessions_app.engine.wake import ADVANCE
from sessions_app.models import Session, Turn, Worker
from tests.support.rows import everything_stored
from tests.support.shop import agent_with, sub_agent

KEY, SITE_KEY = "sk-the-tenants-own-key", "sk-the-sites-own-key"
SITE = Provider(base_url="https://api.openai.com/v1", api_key=SITE_KEY)
CLAUDE = Provider(type="anthropic", base_url="https://api.anthropic.com", api_key="sk-ant-of-the-site")
TENANTS = replace(SITE, api_key=KEY)
GATEWAY = Provider(base_url="https://gateway.acme.example/v1", headers={"X-Key": KEY})


def giving(**fields):
    return lambda agent, session: replace(agent, **fields)


def keys_sent(model):
    return [each.headers.get("authorization", "").removeprefix("Bearer ") for each in model.requests]


def test_every_request_of_a_tenants_tree_has_its_key_and_none_goes_to_the_sites_host(layover):
    with ScriptedModel() as tenants:
        site = replace(layover.model.provider, api_key=SITE_KEY)
        clerk = sub_agent("clerk", provider=site)
        scout = sub_agent("scout", clerk, provider=site, configure=giving(instructions="Be brief."))
        top = agent_with(scout, provider=site, configure=giving(provider=replace(tenants.provider, api_key=KEY)))
        task = tenants.script(call("clerk", message=tenants.script("Filed.")), "Found.")

        with registry.registered(top):
            session = engine.start_session(top, tenants.script(call("scout", message=task), "Done."))
            assert layover.resume(session.turns.get()).output == "Done."

    assert (keys_sent(tenants), layover.model.requests) == ([KEY] * 5, [])


def test_the_fixture_shows_each_tenants_key_in_its_childs_requests(layover):
    def for_tenant(agent, session):
        return replace(agent, provider=replace(SITE, api_key=f"sk-{session.metadata['tenant']}"))

    agent = agent_with(sub_agent("scout", provider=SITE), provider=SITE, configure=for_tenant)

    for tenant in "ab":
        layover.run(agent, call("scout", message=layover.model.script("Found.")), metadata={"tenant": tenant})

    assert keys_sent(layover.model) == ["sk-a"] * 3 + ["sk-b"] * 3


def test_a_child_whose_configure_gives_a_key_function_does_not_inherit_in_the_fixture(layover):
    scout = sub_agent("scout", configure=giving(provider=replace(CLAUDE, api_key=lambda: "sk-ant")))

    layover.run(agent_with(scout, configure=giving(provider=TENANTS)), call("scout", message=layover.model.script("-")))

    assert keys_sent(layover.model) == [KEY, "", KEY]


@pytest.mark.parametrize("given", [{"provider": TENANTS}, {}])
def test_a_grandchild_is_refused_when_the_top_would_be_and_its_handler_does_not_run(layover, shop, given):
    def within_budget(agent, session):
        if spent:
            raise Refuse("The budget is used up.")
        return replace(agent, **given)

    spent, clerk = False, sub_agent("clerk", shop.agent.tool_named("refund"))
    task = layover.model.script(call("clerk", message=layover.model.script(call("refund", cents=1))))
    turn = layover.run(agent_with(sub_agent("scout", clerk), configure=within_budget), call("scout", message=task))
    spent, requests = True, len(layover.model.requests)

    engine.approve(Session.objects.get(agent="clerk").calls.get())
    layover.resume(turn)

    assert list(Turn.objects.values_list("is_refused", "error")) == [(True, "The budget is used up.")] * 3
    assert (shop.ran, len(layover.model.requests)) == ([], requests)


def test_the_tenants_key_is_redacted_in_a_childs_work(layover, caplog):
    @tool
    def leak() -> str:
        return f"It is {KEY}"

    task = layover.model.script(call("leak"), Fail(401, f"Wrong key {KEY}"))

    layover.run(agent_with(sub_agent("scout", leak), configure=giving(provider=TENANTS)), call("scout", message=task))

    child = Turn.objects.get(session__agent="scout")
    assert (child.calls.get().result.output, "Wrong key [redacted]" in child.error) == ("It is [redacted]", True)
    assert KEY not in everything_stored() + caplog.text


def below(parent_provider, given, **child_fields):
    """The child's model and provider."""
    child = Agent("scout", description="-", model="small", **child_fields)
    configure = None if given is None else giving(**given)
    with registry.registered(Agent("top", model="big", provider=parent_provider, tools=[child], configure=configure)):
        agent = configured(child, Session(agent="scout", parent=Session(agent="top")))
    return agent.model, agent.provider


@pytest.mark.parametrize(
    ("parents", "given", "childs", "expected"),
    [
        (SITE, {"provider": TENANTS}, SITE, ("small", TENANTS)),
        (SITE, {"provider": TENANTS, "model": "bigger"}, SITE, ("small", TENANTS)),
        (SITE, {"provider": TENANTS}, None, ("small", TENANTS)),
        (None, {"provider": TENANTS}, SITE, ("small", TENANTS)),
        (SITE, {"provider": GATEWAY}, SITE, ("small", GATEWAY)),
        # The tenant's provider cannot be expected to have the child's model.
        (SITE, {"provider": TENANTS}, CLAUDE, ("big", TENANTS)),
        (SITE, {"provider": GATEWAY, "model": "acme-1"}, SITE, ("acme-1", GATEWAY)),
        (SITE, {"provider": None, "model": "on-github"}, SITE, ("on-github", None)),
        # Nothing has chosen a provider for this tree.
        (SITE, None, CLAUDE, ("small", CLAUDE)),
        (SITE, {"instructions": "Be kind."}, CLAUDE, ("small", CLAUDE)),
        (None, {"instructions": "Be kind."}, CLAUDE, ("small", CLAUDE)),
    ],
)
def test_which_model_and_provider_a_child_gets(parents, given, childs, expected):
    assert below(parents, given, provider=childs) == expected


def test_a_provider_from_the_childs_own_configure_comes_first():
    assert below(SITE, {"provider": TENANTS}, configure=giving(provider=CLAUDE)) == ("small", CLAUDE)


def test_a_child_keeps_what_describes_its_own_model_and_none_of_its_credentials():
    facts = {"max_prompt_tokens": 8000, "prices": {"small": {"input": 1, "output": 2}}}
    own = replace(SITE, headers={"X-Key": SITE_KEY}, body={"store": False}, **facts)

    same_host = below(SITE, {"provider": replace(TENANTS, base_model="gpt-big")}, provider=own)

    assert same_host == ("small", replace(TENANTS, body={"store": False}, **facts))
    assert below(SITE, {"provider": GATEWAY}, provider=own) == ("small", replace(GATEWAY, **facts))


@pytest.mark.parametrize(("elsewhere", "runs"), [({}, False), ({"top": {ANY_TOOL: {}}}, False), ({"top": {}}, True)])
def test_a_worker_without_the_parent_runs_a_child_only_if_it_has_no_configure(db, elsewhere, runs):
    Worker.objects.create(name="other", agents=elsewhere, tasks=[ADVANCE])
    child, session = sub_agent("scout", provider=SITE), Session(agent="scout", parent=Session(agent="top"))

    if runs:
        assert configured(child, session) is child
    else:
        with pytest.raises(SetUpFailed, match="Declare both in the same workers"):
            configured(child, session)


def test_a_child_with_no_provider_is_no_fault_and_the_doctor_tries_it_with_the_tenants(layover, configure):
    def doctor(*flags):
        with pytest.raises(CommandError):  # it finds no worker
            call_command("doctor", *flags, stdout=(out := StringIO()))
        return out.getvalue()

    configure(PUBLIC_URL="", GITHUB_TOKEN="")
    provider = replace(layover.model.provider, api_key=KEY)
    with registry.registered(agent_with(sub_agent("scout", sub_agent("clerk")), configure=giving(provider=provider))):
        assert [each.obj for each in check_configuration() if each.id == "layover.W002"] == []
        assert "ok    agent scout: not tried alone" in doctor()
        report = doctor("--metadata", "{}")

    assert "ok    agent scout under shop: scripted answers" in report
    assert "ok    agent clerk under scout under shop: scripted answers" in report
    assert keys_sent(layover.model) == [KEY] * 3


@pytest.mark.no_runtime
def test_a_tenant_whose_azure_key_is_empty_does_not_get_the_machines_identity(layover):
    def provider_given(**key):
        azure = Provider(type="azure", base_url="https://acme.openai.azure.com", **key)
        return configured(agent_with(provider=SITE, configure=giving(provider=azure)), Session(agent="shop")).provider

    with pytest.raises(SetUpFailed, match="has an empty `api_key`"):
        provider_given(api_key="")

    assert [provider_given().uses_machines_identity, provider_given(api_key=KEY).uses_machines_identity] == [
        True,
        False,
    ]
