"""An MCP server's state belongs to one session, and the model is told when it is lost."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import timedelta

import pytest
from django.utils import timezone

from sdk_bridge.mcp import pool as pools
from sdk_bridge.mcp import slots
from sdk_bridge.mcp.errors import NoRoom
from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import MCPServer
from sessions_app.engine.calls.mcp_states import UnwantedConnections, labels_of
from sessions_app.engine.calls.origin import kind_of
from sessions_app.engine.prune import prune
from sessions_app.models import MCPListing, Session
from sessions_app.models.mcp import MCPState
from tests.support.mcp_servers import (
    BROWSER,
    BrowserOverHTTP,
    EverythingOverHTTP,
    connections,
    everything,
    started_by,
)
from tests.support.rows import fresh
from tests.support.shop import agent_with, skip_back_off, sub_agent
from tests.support.waiting import eventually

OPEN, CURRENT = call("web_open", page="payroll"), call("web_current")
LOST = "[The connection to web was replaced before this call."
STDIO = MCPServer("web", command=BROWSER)


@pytest.fixture
def browser():
    def browser(keeps, **options):
        if keeps == "process":
            return replace(STDIO, **options)
        browser.http = stack.enter_context(BrowserOverHTTP(keeps))
        stack.callback(pools.close_connections)
        return MCPServer("web", url=browser.http.url, **options)

    with ExitStack() as stack:
        yield browser


def read(layover, agent_or_session, *steps, **options):
    """The last result, as the model reads it."""
    assert layover.run(agent_or_session, *steps, **options).state == "completed"
    return layover.model.requests[-1].results[-1]


def is_lost(result):
    return result.startswith(LOST) and result.endswith("]\n\nblank")


@pytest.mark.both_databases
@pytest.mark.parametrize("keeps", ["process", "session", "first-cookie", "late-cookie"])
def test_a_session_finds_its_own_page_and_no_other_and_is_told_once_when_it_is_lost(layover, browser, keeps):
    agent = agent_with(browser(keeps))
    first = layover.run(agent, OPEN, metadata={"tenant": "a"}).session

    assert read(layover, agent, CURRENT, metadata={"tenant": "b"}) == "blank"
    assert read(layover, first, CURRENT) == "payroll"

    pools.close_connections()

    assert is_lost(read(layover, first, CURRENT))
    assert first.turns.last().calls.get().result.output == "blank"
    assert read(layover, first, CURRENT) == "blank"


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.full
def test_each_session_has_its_own_switch_in_the_reference_server(layover, transport):
    with ExitStack() as stack:
        where = {"url": stack.enter_context(EverythingOverHTTP()).url} if transport == "http" else {}
        agent = agent_with(MCPServer("all", **(where or {"command": everything()})))
        first = layover.run(agent, toggle := call("all_toggle-subscriber-updates")).session

        assert [read(layover, each, toggle).split()[0] for each in (agent, first)] == ["Started", "Stopped"]


@pytest.mark.parametrize("keeps", ["process", "session"])
def test_a_shared_server_has_one_connection_which_an_unshared_declaration_does_not_get(layover, browser, keeps):
    server = browser(keeps, shared=True)
    layover.run(agent_with(server), OPEN)
    MCPListing.objects.update(asked_at=timezone.now() - timedelta(minutes=2))

    assert (read(layover, agent_with(server), CURRENT), len(connections())) == ("payroll", 1)
    assert read(layover, sub_agent("other", replace(server, shared=False)), CURRENT) == "blank"
    assert "web_on_payroll" not in layover.model.requests[-1].tools


@pytest.mark.parametrize("keeps", ["nothing", "nothing-old"])
def test_a_stateless_server_gets_one_handshake_for_all_sessions_and_has_nothing_to_lose(layover, browser, keeps):
    agent = agent_with(browser(keeps))
    first = layover.run(agent, OPEN).session
    before = browser.http.requests()

    layover.run(agent, CURRENT)

    assert (browser.http.requests()[len(before) :], len(connections())) == (["tools/list", "tools/call"], 1)
    pools.close_connections()
    assert (read(layover, first, CURRENT), MCPState.objects.count()) == ("blank", 0)


def test_sessions_that_call_no_tool_start_no_process_of_their_own(layover):
    for _ in range(3):
        layover.run(agent_with(STDIO), "Hello.")
        MCPListing.objects.update(asked_at=timezone.now() - timedelta(minutes=2))

    assert len(started_by()) == 1


def test_tools_that_a_sessions_calls_bring_about_are_offered_only_to_it(layover):
    assert read(layover, agent_with(STDIO), OPEN, CURRENT, call("web_on_payroll")) == "payroll"

    for _ in ("from the stored list", "from a new one"):
        layover.run(agent_with(STDIO), "Hello.")
        assert sorted(layover.model.requests[-1].tools) == ["web_current", "web_open"]
        MCPListing.objects.update(asked_at=timezone.now() - timedelta(minutes=2))


@pytest.mark.parametrize("cause", ["death", "idleness", "eviction", "a new credential"])
@pytest.mark.full
def test_the_model_is_told_however_the_state_was_lost(layover, monkeypatch, cause):
    session = layover.run(agent_with(STDIO), OPEN).session
    if cause == "death":
        started_by()[0].kill()
    elif cause == "idleness":
        monkeypatch.setattr(slots, "IDLE_SECONDS", 0)
        pools.pool()._loop.call_soon_threadsafe(pools.pool()._slots.tidy)
        eventually(lambda: not started_by())
    elif cause == "eviction":
        monkeypatch.setattr(slots, "MOST_PROCESSES", 1)
        layover.run(agent_with(STDIO), CURRENT)
        assert len(started_by()) == 1
    else:
        layover.use(agent_with(replace(STDIO, env={"API_KEY": "rotated"})))

    assert is_lost(read(layover, session, CURRENT))


@pytest.mark.full
def test_the_model_is_told_when_a_server_over_http_has_restarted(layover, browser):
    session = layover.run(agent_with(browser("session")), OPEN).session
    browser.http.stop()
    browser.http.start()

    assert is_lost(read(layover, session, CURRENT))


def test_a_session_that_comes_back_from_another_worker_does_not_find_its_older_state(layover, browser, monkeypatch):
    session = layover.run(agent_with(browser("session")), OPEN).session
    with monkeypatch.context() as another_worker:
        another_worker.setattr(pools, "_pools", {})
        assert is_lost(read(layover, session, CURRENT))
        layover.run(session, call("web_open", page="news"))
        pools.close_connections()

    assert is_lost(read(layover, session, CURRENT))


@pytest.mark.both_databases
def test_a_worker_closes_what_an_ended_child_or_a_pruned_session_holds(layover, browser):
    server = browser("session")
    task = layover.model.script(OPEN, "Done.")
    turn = layover.run(agent_with(server, sub_agent("scout", server)), OPEN, call("scout", message=task))

    layover.worker[UnwantedConnections]._looked_at = 0
    layover.worker[UnwantedConnections].check_running_work()

    eventually(lambda: browser.http.requests().count("DELETE") == 1)
    assert read(layover, turn.session, CURRENT) == "payroll"

    assert sum(prune(timezone.now(), 10)) == 2
    eventually(
        lambda: UnwantedConnections(layover.worker).check_running_work() or browser.http.requests().count("DELETE") == 2
    )
    assert (connections(), MCPState.objects.count()) == ([], 0)


@contextmanager
def in_use(server, count, agent="shop", **metadata):
    """As many calls under way, each in a session with a ticket of its own."""
    with ExitStack() as stack:
        for ticket in range(count):
            session = Session(agent=agent, metadata={**metadata, "ticket": ticket})
            hold = pools.pool().hold(server.address, 20, labels_of(session, server), str(session.pk))
            stack.callback(hold.release)
        yield


@pytest.fixture
def four_places(browser, monkeypatch):
    monkeypatch.setattr(slots, "MOST_OVER_HTTP", 4)
    monkeypatch.setattr(slots, "WAIT_SECONDS", 0.05)
    return browser("session")


def test_a_tenant_at_the_bound_waits_without_using_up_tries_and_holds_up_no_other(layover, four_places, configure):
    configure(MAX_ATTEMPTS=2)
    agent = agent_with(four_places)
    layover.run(agent, "Hello.")
    with in_use(four_places, 2, tenant="a"):
        waiting = layover.run(agent, CURRENT, metadata={"tenant": "a", "ticket": 9})
        for _ in range(3):
            skip_back_off(layover)
            layover.work()

        assert read(layover, agent, CURRENT, metadata={"tenant": "b", "ticket": 9}) == "blank"
        assert read(layover, sub_agent("other", four_places), CURRENT, metadata={"tenant": "a", "ticket": 9}) == "blank"
        put_off = waiting.calls.get()
        assert (put_off.state, put_off.started_at, MCPListing.objects.exclude(failure="").count()) == (
            "pending",
            None,
            0,
        )
        assert "no connection to an MCP server free" in kind_of(put_off).words.why(put_off)

    skip_back_off(layover)
    assert (layover.resume(waiting).state, fresh(put_off).attempts) == ("completed", 1)


def test_no_connection_in_use_is_taken_and_a_call_that_finds_none_ends_at_its_deadline(
    layover, four_places, monkeypatch
):
    layover.run(agent := agent_with(replace(four_places, deadline=timedelta(seconds=10))), "Hello.")
    with in_use(four_places, 2, tenant="a"), in_use(four_places, 2, agent="other"):
        held = set(connections())
        monkeypatch.setattr(slots, "IDLE_SECONDS", 0)
        pools.pool()._loop.call_soon_threadsafe(pools.pool()._slots.tidy)

        turn = layover.run(agent, CURRENT, metadata={"tenant": "c"})
        layover.pass_time(timedelta(seconds=11))

        assert (len(held), set(connections())) == (4, held)
    assert (fresh(turn).state, layover.model.requests[-1].results) == (
        "completed",
        ["The call timed out. It never started."],
    )


def test_a_tenant_with_many_sessions_evicts_its_own(layover, four_places):
    agent = agent_with(four_places)
    quiet = layover.run(agent, OPEN, metadata={"tenant": "b", "ticket": 0}).session

    first, *_ = [layover.run(agent, OPEN, metadata={"tenant": "a", "ticket": each}).session for each in range(1, 7)]

    assert (read(layover, quiet, CURRENT), len(connections())) == ("payroll", 4)
    assert is_lost(read(layover, first, CURRENT))


@pytest.mark.parametrize("keeps", ["process", "session", "late-cookie"])
@pytest.mark.full
@pytest.mark.programs
def test_sessions_that_all_come_at_once_stay_apart_and_within_the_bound(db, browser, monkeypatch, keeps):
    def visit(page):
        session = Session(agent=f"agent-{page}")
        while True:
            with suppress(NoRoom):
                hold = pools.pool().hold(server.address, 60, labels_of(session, server), str(session.pk))
                break
        processes.append(len(started_by()))
        tools = {tool.name: tool for tool in hold.catalog.tools}
        asyncio.run(hold.call(tools["open"], {"page": page}, print))
        again = pools.pool().hold(server.address, 60, labels_of(session, server), str(session.pk), hold.state_id)
        try:
            return asyncio.run(again.call(tools["current"], {}, print)).value
        finally:
            hold.release()
            again.release()

    monkeypatch.setattr(slots, "MOST_PROCESSES", 2)
    server, pages, processes = browser(keeps), list("abcde"), []

    with ThreadPoolExecutor(len(pages)) as threads:
        assert list(threads.map(visit, pages)) == pages

    pools.close_connections()
    assert max(processes) <= 2


def test_an_approved_call_runs_though_the_state_was_lost_while_it_waited(layover, browser):
    turn = layover.run(agent_with(browser("session", needs_approval=["current"])), OPEN, CURRENT)
    pools.close_connections()

    engine.approve(turn.calls.last())

    assert layover.resume(turn).state == "completed"
    assert is_lost(layover.model.requests[-1].results[-1])
