"""MCP servers as sources of tools."""

import json
import threading
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone

from sdk_bridge.mcp import pool as pools
from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import MCPServer
from sessions_app.checks import check_configuration
from sessions_app.engine.calls import mcp_listings
from sessions_app.models import MCPListing, Session
from tests.support import clis, mcp_servers
from tests.support.console import CONSOLE, words
from tests.support.mcp_servers import CHANGING, EverythingOverHTTP, everything, started_by
from tests.support.peers import fake_peer
from tests.support.rows import everything_stored, fresh, user_with
from tests.support.servers import Service
from tests.support.shop import agent_with, parked_on, skip_back_off, unload
from tests.support.waiting import eventually

SLOW = "trigger-long-running-operation"
SECRET = "a-secret-for-the-server"


class Everything:
    def __init__(self, http):
        self.http = http

    def declared(self, **options):
        return MCPServer("all", **({"url": self.http.url} if self.http else {"command": everything()}), **options)

    def kill(self):
        """Over HTTP it comes back, as a service does."""
        if self.http:
            self.http.stop()
            self.http.start()
        for process in (processes := started_by()):
            process.kill()
        eventually(lambda: not any(map(clis.is_running, processes)))


@pytest.fixture(params=["stdio", "http"])
def server(request):
    with ExitStack() as stack:
        yield Everything(stack.enter_context(EverythingOverHTTP()) if request.param == "http" else None)


@pytest.fixture
def changing(tmp_path):
    """Gives the server these tools or faults, from its next start."""

    def changing(words, **options):
        (tmp_path / "tools").write_text(words)
        pools.close_connections()
        MCPListing.objects.update(asked_at=timezone.now() - timedelta(minutes=2))
        return MCPServer("x", command=[*CHANGING, tmp_path / "tools"], **options)

    return changing


def is_calling():
    return any(each.calls for each in list(pools.pool()._connections.values()))


def test_text_structure_pictures_links_and_errors_reach_the_model(layover, server):
    steps = [
        call("all_get-sum", a=1, b=2),
        call("all_get-structured-content", location="Chicago"),
        call("all_get-tiny-image"),
        call("all_get-resource-links", count=1),
        call("all_get-resource-reference", resourceId=0),
        call("all_get-sum", a="one", b=2),
    ]

    turn = layover.run(agent_with(server.declared()), *steps)

    request, calls = layover.model.requests[-1], list(turn.calls.all())
    assert (request.results[0], json.loads(request.results[1]).keys()) == (
        "The sum of 1 and 2 is 3.",
        {"temperature", "conditions", "humidity"},
    )
    assert request.files == [calls[2].attachments.get().data] and request.files[0].startswith(b"\x89PNG")
    assert '"type":"resource_link"' in request.results[3]
    assert request.results[4].startswith("The call failed: Invalid resourceId")
    assert (request.results[5], calls[5].attempts) == (
        "The call failed: Invalid arguments: a: 'one' is not of type 'number'.",
        0,
    )
    assert (len(pools.pool()._connections), layover.model.refusals) == (1, [])


def test_an_approved_call_finds_a_server_that_has_restarted_since(layover, server):
    turn = layover.run(agent_with(server.declared(needs_approval=["echo"])), call("all_echo", message="a"))
    server.kill()
    unload(layover)

    engine.approve(turn.calls.get(), arguments={"message": "b"})

    assert (layover.resume(turn).state, turn.calls.last().result.output) == ("completed", "Echo: b")


@pytest.mark.parametrize("idempotent", [False, True])
def test_a_server_that_is_killed_in_a_call_leaves_it_unknown_unless_it_may_be_repeated(
    layover, server, idempotent, admin_client
):
    def kill_in_the_call():
        eventually(is_calling)
        server.kill()

    (killer := threading.Thread(target=kill_in_the_call)).start()
    turn = layover.run(agent_with(server.declared(idempotent=idempotent)), call(f"all_{SLOW}", duration=2, steps=1))
    killer.join()

    cut = turn.calls.get()
    assert cut.state == ("pending" if idempotent else "unknown")
    assert "The MCP server all was lost during the call" in words(admin_client.get(f"{CONSOLE}pendingcall/"))
    skip_back_off(layover)
    assert layover.resume(turn).state == ("completed" if idempotent else "parked")
    if not idempotent:
        engine.retry_call(cut)
    assert (layover.resume(turn).state, fresh(cut).attempts, fresh(cut).result.ok) == ("completed", 2, True)


def test_a_slow_call_times_out_and_its_connection_goes_on(layover, server, configure):
    configure(LEASE_SECONDS=3)
    agent = agent_with(server.declared(deadline=timedelta(seconds=3)))
    turn = layover.run(agent, call(f"all_{SLOW}", duration=60, steps=1), call("all_echo", message="a"))
    [kept] = pools.pool()._connections.values()
    layover.sweep()

    assert layover.resume(turn).state == "completed"
    assert layover.model.requests[-1].results == [
        "The call timed out. It had started, so it may have taken effect.",
        "Echo: a",
    ]
    assert (kept.is_open, kept.calls) == (True, 0)


@pytest.mark.parametrize(
    ("options", "asks", "repeats"),
    [
        ({}, [], []),
        ({"needs_approval": True}, ["git_commit", "git_status"], []),
        ({"needs_approval": True, "trust_hints": True}, ["git_commit"], ["git_status"]),
        (
            {"needs_approval": ["git_status"], "trust_hints": True, "idempotent": True},
            ["git_status"],
            ["git_commit", "git_status"],
        ),
    ],
)
def test_the_user_chooses_and_hints_count_only_if_trusted(layover, tmp_path, options, asks, repeats):
    where = {"repo_path": mcp_servers.repository(tmp_path / "repo")}
    git = MCPServer("g", command=[mcp_servers.GIT], tools=["git_status", "git_commit"], **options)

    turn = parked_on(
        layover, agent_with(git), [call("g_git_commit", message="-", **where), call("g_git_status", **where)]
    )

    calls = turn.calls.order_by("name")
    assert sorted(layover.model.requests[0].tools) == ["g_git_commit", "g_git_status"]
    assert [each.name[2:] for each in calls if each.kind == "permission"] == asks
    assert [each.name[2:] for each in calls if each.tool_idempotent] == repeats


def test_a_stdio_server_gets_none_of_the_workers_secrets_and_its_own_are_redacted(layover, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-of-the-worker")
    server = MCPServer("all", command=everything(), env={"CRM_TOKEN": SECRET, "REGION": "eu"})

    turn = layover.run(agent_with(server), call("all_get-env"))

    seen = json.loads(turn.calls.get().result.output)
    assert seen.keys() <= {
        "HOME",
        "LOGNAME",
        "PATH",
        "SHELL",
        "TERM",
        "USER",
        "LAYOVER_MCP_CONNECTION",
        "CRM_TOKEN",
        "REGION",
    }
    assert (seen["CRM_TOKEN"], seen["REGION"], SECRET in everything_stored()) == ("[redacted]", "eu", False)


def test_each_tenant_has_its_own_headers(layover, tmp_path):
    class Changing(Service):
        def command(self):
            return [*CHANGING, tmp_path / "tools", str(self.port)]

    def configure(agent, session):
        headers = {"X-Tenant": session.metadata["tenant"], "Authorization": f"Bearer {SECRET}"}
        return replace(agent, tools=[MCPServer("x", url=f"http://127.0.0.1:{http.port}/mcp", headers=headers)])

    (tmp_path / "tools").write_text("tell")
    with Changing() as http:
        turns = [
            layover.run(agent_with(configure=configure), call("x_tell"), metadata={"tenant": name}) for name in "aba"
        ]

    assert [turn.calls.get().result.output for turn in turns] == [f"<{name}> Bearer [redacted]" for name in "aba"]
    assert (len(pools.pool()._connections), SECRET in everything_stored()) == (2, False)


@pytest.mark.parametrize(("status", "state"), [(504, "unknown"), (403, "settled")])
def test_a_proxy_that_gives_up_on_a_call_leaves_it_unknown(layover, status, state):
    def answer(request):
        method, reply = (request.body or {}).get("method"), {"jsonrpc": "2.0", "id": (request.body or {}).get("id")}
        results = {
            "initialize": {
                "protocolVersion": "2025-06-18",
                "capabilities": {},
                "serverInfo": {"name": "-", "version": "1"},
            },
            "tools/list": {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]},
        }
        if method in results:
            return 200, reply | {"result": results[method]}
        return {"tools/call": status, "notifications/initialized": 202}.get(method, 405), "no"

    with fake_peer() as proxy:
        proxy.answer = answer
        turn = layover.run(agent_with(MCPServer("x", url=proxy.url)), call("x_pay"))

    assert turn.calls.get().state == state
    assert f"HTTP {status}" in (turn.calls.get().last_error or turn.calls.get().result.output)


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
    def slow_tools(address, seconds):
        asked.append(address)
        if len(asked) == 1:
            meanwhile.extend(mcp_listings.for_model(agent, None).described_tools())
        return []

    agent, asked, meanwhile = agent_with(changing("pay")), [], []
    mcp_listings.for_model(agent, None)
    changing("pay")
    monkeypatch.setattr(pools.pool(), "tools", slow_tools)

    mcp_listings.for_model(agent, None)

    assert (len(asked), [tool.name for tool in meanwhile]) == (1, ["x_pay"])


def test_a_server_that_is_down_fails_no_call_of_one_with_a_like_name(layover, changing):
    turn = layover.run(
        agent_with(MCPServer("x", command=["/no/such"]), replace(changing("pay"), name="x_eu")), call("x_eu_pay")
    )

    assert turn.calls.get().result.output == "<>"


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
    monkeypatch.setattr(pools, "IDLE_SECONDS", 0)

    pools.pool()._loop.call_soon_threadsafe(pools.pool()._tidy)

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
        ({"command": ["a"], "approver": "owner"}, "would run without asking"),
        ({"command": ["a"], "deadline": 5}, "a positive timedelta"),
    ],
)
def test_a_wrong_declaration_is_a_system_check(layover, options, said):
    layover.use(agent_with(MCPServer("x", **options)))

    assert said in " ".join(each.msg for each in check_configuration() if each.is_serious())
