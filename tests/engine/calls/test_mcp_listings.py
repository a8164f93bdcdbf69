"""MCP servers that are down or change their tools, and wrong declarations."""

from dataclasses import replace
from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone

from sdk_bridge.mcp import pool as pools
from sdk_bridge.mcp import slots
from sdk_bridge.mcp.values import Catalog
from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import MCPServer
from sessions_app.declarations.system_checks import check_configuration
from sessions_app.engine.calls import mcp_listings
from sessions_app.models import MCPListing, Session
from tests.support import clis
from tests.support.console import CONSOLE, words
from tests.support.mcp_servers import CHANGING, SECRET, EverythingOverHTTP, started_by
from tests.support.rows import fresh, user_with
from tests.support.shop import agent_with
from tests.support.waiting import eventually


@pytest.fixture
def changing(tmp_path):
    """Gives the server these tools or faults, from its next start."""

    def changing(words, **options):
        (tmp_path / "tools").write_text(words)
        pools.close_connections()
        MCPListing.objects.update(asked_at=timezone.now() - timedelta(minutes=2))
        return MCPServer("x", command=[*CHANGING, tmp_path / "tools"], **options)

    return changing


@pytest.mark.parametrize(
    ("fault", "said"), [("crash", "The key [redacted] has expired."), ("hang", "did not list its tools in 2 s")]
)
def test_a_server_that_is_down_wedges_no_parked_turn_and_is_named(
    layover, changing, configure, admin_client, fault, said
):
    options = {"needs_approval": True, "env": {"API_KEY": SECRET}}
    turn = layover.run(agent_with(changing("pay", **options)), call("x_pay"), "Sorry.")
    configure(MAX_ATTEMPTS=2, RULE_SECONDS=2 if fault == "hang" else 20)
    changing(fault)
    engine.approve(turn.calls.get())
    assert layover.resume(turn).state == "parked"
    layover.pass_time(timedelta(seconds=5))

    assert (fresh(turn).output, list(layover.model.requests[-1].tools)) == ("Sorry.", ["x_pay"])
    assert layover.model.requests[-1].results[0].startswith("The call failed: It did not run. The MCP server x ")
    assert "MCP server x is down" in (overview := words(admin_client.get(CONSOLE))) and said in overview

    configure(RULE_SECONDS=20)
    changing("pay")
    layover.run(turn.session)
    assert "MCP server" not in words(admin_client.get(CONSOLE))


def test_while_one_session_asks_a_slow_server_the_others_go_on_with_the_stored_list(layover, changing, monkeypatch):
    def slow_tools(address, seconds, labels, shared):
        asked.append(address)
        if len(asked) == 1:
            meanwhile.extend(mcp_listings.for_model(agent, None).described_tools())
        return Catalog([])

    agent, asked, meanwhile = agent_with(changing("pay")), [], []
    mcp_listings.for_model(agent, None)
    changing("pay")
    monkeypatch.setattr(pools.pool(), "catalog", slow_tools)

    mcp_listings.for_model(agent, None)

    assert (len(asked), [tool.name for tool in meanwhile]) == (1, ["x_pay"])


def test_a_server_that_is_down_fails_no_call_of_one_with_a_like_name(layover, changing):
    turn = layover.run(
        agent_with(MCPServer("x", command=["/no/such"]), replace(changing("pay"), name="x_eu")), call("x_eu_pay")
    )

    assert turn.calls.get().result.output == "<>"


def test_a_call_starts_no_server_with_a_like_name(layover, changing):
    server = changing("pay")
    turn = layover.run(agent_with(server, replace(server, name="x_eu", env={"REGION": "eu"})), call("x_eu_pay"))

    assert [key[0].env for key in pools.pool()._slots.by_key if key[1] == str(turn.session_id)] == [(("REGION", "eu"),)]


@pytest.mark.parametrize(("shown", "names"), [(False, []), (True, ["x_pay", "x_read"]), (["read"], ["x_read"])])
@pytest.mark.programs
def test_shown_is_resolved_for_each_tool(db, changing, shown, names):
    agent = mcp_listings.for_model(agent_with(changing("pay read", shown=shown)), None)
    pools.close_connections()

    assert [each.name for each in agent.described_tools() if each.shown] == names


@pytest.mark.both_databases
def test_changed_arguments_are_never_checked_against_another_tenants_list(layover, changing):
    def configure(agent, session):
        return replace(agent, tools=[replace(server, env={"API_KEY": keys[session.metadata["tenant"]]})])

    server, keys = changing("pay", needs_approval=True), {"acme": "first", "globex": "other"}
    ours = layover.run(agent := agent_with(configure=configure), call("x_pay"), metadata={"tenant": "acme"})
    changing("secret_project")
    layover.run(agent, "Hello.", metadata={"tenant": "globex"})
    keys["acme"] = "rotated"

    engine.approve(ours.calls.get(), arguments={"value": "b"})

    assert ours.calls.last().arguments == {"value": "b"}


def test_arguments_can_be_changed_after_a_credential_is_rotated(layover, changing):
    turn = layover.run(agent_with(server := changing("pay", needs_approval=True)), call("x_pay", value="a"))
    layover.use(agent_with(replace(server, env={"API_KEY": SECRET})))

    engine.approve(turn.calls.get(), arguments={"value": "b"})

    assert layover.resume(turn).calls.last().result.output == "<b>"


def test_no_credential_reaches_the_log_through_the_package(layover, changing, caplog):
    caplog.set_level("DEBUG")
    with EverythingOverHTTP() as http:
        servers = MCPServer("all", url=f"{http.url}?api_key={SECRET}%2B"), changing("chatter", env={"API_KEY": SECRET})
        layover.run(agent_with(*servers), [call("all_echo", message="a"), call("x_chatter")])
        pools.close_connections()

    assert ("api_key=[redacted]" in caplog.text, "Failed to parse" in caplog.text) == (True, True)
    assert [line for line in caplog.text.splitlines() if SECRET[:12] in line] == []


def test_a_model_is_told_of_a_server_that_has_never_answered(layover, admin_client):
    turn = layover.run(agent_with(MCPServer("x", command=["/no/such/server"])), "Without it.")

    assert turn.output == "Without it."
    assert "The tools of x cannot be reached just now." in layover.model.requests[0].messages[0][1]
    assert "No such file or directory" in words(admin_client.get(CONSOLE))


def test_a_tool_that_is_renamed_fails_its_call_and_does_not_escape_approval(layover, changing, admin_client):
    turn = layover.run(
        agent_with(changing("delete list", needs_approval=["delete"])), call("x_delete"), call("x_remove")
    )
    changing("remove list")
    engine.approve(turn.calls.get())

    assert layover.resume(turn).calls.last().kind == "permission"
    assert "The agent no longer has x_delete" in layover.model.requests[-1].results[0]
    overview = words(admin_client.get(CONSOLE))
    assert f"changed its tools x of {turn.session} added remove; removed delete" in overview
    assert f"lacks tools x of {turn.session} does not have tools that its declaration names: delete." in overview


def test_names_are_mended_and_the_agents_own_tools_come_first(layover, changing, shop):
    own = replace(shop.agent.tool_named("look"), name="x_look")
    layover.run(agent := agent_with(own, changing(f"look a.b a_b {'long' * 20}")))
    names = list(layover.model.requests[0].tools)

    layover.run(agent, [call(name, value=str(number)) for number, name in enumerate(names)])

    assert (len(names), max(map(len, names)), "." in "".join(names), len(shop.ran)) == (4, 64, False, 1)
    assert layover.model.requests[-1].results == ["<0>", "<1>", "<2>", "<3>"]


def test_an_idle_connection_ends_with_all_that_its_server_started(layover, changing, monkeypatch):
    layover.run(agent_with(changing("spawn")), call("x_spawn"), call("x_spawn"))
    family = started_by()
    assert len(family) == 2
    monkeypatch.setattr(slots, "IDLE_SECONDS", 0)

    pools.pool()._loop.call_soon_threadsafe(pools.pool()._slots.tidy)

    eventually(lambda: not any(map(clis.is_running, family)))


def test_the_doctor_lists_each_servers_tools(layover, changing, configure):
    configure(PUBLIC_URL="")
    lacking = replace(changing("read write", needs_approval=["write"]), name="y", tools=["wirte"], needs_approval=False)
    layover.use(agent_with(changing("read write", needs_approval=["write"]), lacking))

    with pytest.raises(CommandError):
        call_command("doctor", stdout=(out := StringIO()))

    assert "ok    MCP server x of shop: offers 2 of its 2 tools: x_read, x_write (needs approval)" in out.getvalue()
    assert "FAIL  MCP server y of shop: it lacks wirte. It has read, write" in out.getvalue()


def test_the_doctor_and_run_take_a_tenant(layover, changing, configure):
    def doctor(*flags):
        with pytest.raises(CommandError):  # it finds no worker
            call_command("doctor", *flags, stdout=(out := StringIO()))
        return out.getvalue()

    configure(PUBLIC_URL="")
    layover.use(
        agent_with(configure=lambda agent, session: replace(agent, tools=[servers[session.metadata["tenant"]]]))
    )
    servers, acme = {"acme": changing("pay")}, ["--metadata", '{"tenant": "acme"}']

    assert (
        "ok    MCP server x of shop: offers 1 of its 1 tool: x_pay\nok    agent shop: scripted answers, takes 1 tool"
        in doctor(*acme)
    )
    assert "FAIL  agent shop: `configure` of the agent shop failed: KeyError: 'tenant'" in doctor("--metadata", "{}")
    call_command(
        "run",
        "shop",
        layover.model.script("Hi."),
        *acme,
        "--owner",
        (ana := user_with()).pk,
        stdout=StringIO(),
        stderr=StringIO(),
    )
    assert (Session.objects.get().owner, Session.objects.get().state) == (ana, "completed")


@pytest.mark.no_runtime
@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "needs a `command` or a `url`"),
        ({"command": "npx server"}, "`command`, which must be a list"),
        ({"url": "https://user:word@mcp.example"}, "`url` that cannot be used"),
        ({"url": "https://mcp.example", "env": {"A": "b"}}, "options that it would ignore"),
        ({"url": "https://mcp.example", "headers": {"A": "b\nC: d"}}, "cannot be sent the header 'A'"),
        ({"command": ["a"], "env": {"A": None}}, "`env`, which must be a dict of texts"),
        ({"command": ["a"], "needs_approval": "pay"}, "`needs_approval`, which must be True, or a list"),
        ({"command": ["a"], "tools": ["pay"], "needs_approval": ["x_pay"]}, "options for x_pay, outside its `tools`"),
        ({"command": ["a"], "shown": "pay"}, "`shown`, which must be True, or a list"),
        ({"command": ["a"], "tools": ["pay"], "shown": ["pya"]}, "options for pya, outside its `tools`"),
        ({"command": ["a"], "shared": "no"}, "`shared`, which must be True or False"),
        ({"command": ["a"], "approver": "owner"}, "would run without asking"),
        ({"command": ["a"], "deadline": 5}, "a positive timedelta"),
    ],
)
def test_a_wrong_declaration_is_a_system_check(layover, options, said):
    layover.use(agent_with(MCPServer("x", **options)))

    assert said in " ".join(each.msg for each in check_configuration() if each.is_serious())
