"""Tenants and their MCP servers, across `kill -9`."""

import json
import sqlite3
import subprocess
import zlib
from contextlib import closing

import pytest

from sdk_bridge.testing import Fail, call, in_order
from tests.support import clis, mcp_servers
from tests.support.deployment import kill
from tests.support.waiting import eventually

pytestmark = pytest.mark.programs


@pytest.fixture
def site(deploy, tmp_path):
    def set_tenants(**tenants):
        usual = {"key": "", "prompt": "Help.", "tools": [], "servers": []}
        (tmp_path / "tenants").write_text(json.dumps({slug: usual | fields for slug, fields in tenants.items()}))

    def start(tenant, *steps):
        fields = {
            "agent": "support",
            "prompt": site.model.script(*steps, prompt=f"From {tenant}."),
            "metadata": {"tenant": tenant},
        }
        return site.api.post("sessions", json=fields).json()["id"]

    site = deploy(LAYOVER_AGENTS="tests.support.tenant_agents", TENANTS=tmp_path / "tenants", LAYOVER_LOG_LEVEL="DEBUG")
    site.set_tenants, site.start = set_tenants, start
    return site


def stored(site):
    [file] = (site.folder / "home").glob("*.sqlite3")
    with closing(sqlite3.connect(file)) as database:
        pieces = database.execute("SELECT piece, notes FROM sessions_app_checkpoint").fetchall()
        return "".join(database.iterdump()) + "".join(
            zlib.decompress(each).decode() for row in pieces for each in row if each
        )


def test_two_tenants_park_and_resume_each_with_its_own_key_and_none_is_kept(site, model):
    keys = {name: f"sk-{name}-0123456789" for name in ("acme", "rotated", "globex")}
    acme, globex = (
        {"key": keys["acme"], "prompt": "You are Acme's.", "tools": ["refund"]},
        {"key": keys["globex"], "prompt": "You are Globex's.", "tools": ["build"]},
    )
    site.set_tenants(acme=acme, globex=globex)
    server = site.serve()
    first = site.start("acme", call("refund", value="a"), call("show_key", slug="acme"), "Refunded.")
    second = site.start(
        "globex", call("build", value="b"), in_order(Fail(503, f"No room for {keys['globex']}"), "Built.")
    )
    site.turn_when(first, "parked")
    job = site.job(second)
    site.call_when(second, "pending")

    kill(server)
    site.set_tenants(acme=acme | {"key": keys["rotated"]}, globex=globex)
    site.serve()
    site.approve_next(first)
    site.finish(job, "<b>")
    eventually(lambda: [each for each in site.turn(first)["calls"] if each["name"] == "show_key"])
    site.approve_next(first)

    assert [site.turn_when(each, "completed")["output"] for each in (first, second)] == ["Refunded.", "Built."]
    sent = {
        tenant: [
            (each.headers["authorization"][7:], each.messages[0][1], sorted(each.tools))
            for each in model.requests_for(f"From {tenant}.")
        ]
        for tenant in ("acme", "globex")
    }
    assert sent == {
        "acme": [(keys[name], "You are Acme's.", ["refund", "show_key"]) for name in ("acme", "rotated", "rotated")],
        "globex": [(keys["globex"], "You are Globex's.", ["build", "show_key"])] * 3,
    }
    kept = stored(site) + site.log
    assert [key for key in keys.values() if key in kept] == []
    assert "No room for [redacted]" in site.log and "ValueError: [redacted]" in stored(site)


@pytest.mark.full
def test_approved_mcp_calls_run_once_after_a_kill_which_leaves_no_server_behind(site, model, tmp_path):
    where, tools = mcp_servers.repository(tmp_path / "repo"), tmp_path / "tools"
    tools.write_text("spawn")
    with mcp_servers.EverythingOverHTTP() as http:
        servers = [
            {"name": "git", "command": [mcp_servers.GIT], "needs_approval": ["git_commit"]},
            {"name": "stdio", "command": mcp_servers.everything(), "needs_approval": True},
            {"name": "http", "url": http.url, "needs_approval": True},
            {"name": "untidy", "command": [*mcp_servers.CHANGING, str(tools)]},
        ]
        site.set_tenants(acme={"servers": servers})
        server = site.serve()
        steps = [
            call("git_git_commit", repo_path=where, message="Second"),
            call("stdio_echo", message="a"),
            call("http_echo", message="b"),
        ]
        approvals = site.turn_when(session := site.start("acme", steps), "parked")["calls"]
        family = mcp_servers.started_by(server.pid)

        kill(server)
        eventually(lambda: not any(map(clis.is_running, family)), what="the servers to end")
        site.serve()
        for approval in approvals:
            site.api.post(f"calls/{approval['id']}/approve").raise_for_status()
        site.turn_when(session, "completed")

    assert (len(family), model.requests[-1].results[1:]) == (4, ["Echo: a", "Echo: b"])
    assert subprocess.check_output(["git", "log", "--format=%s"], cwd=where, text=True).split() == ["Second", "First"]


@pytest.mark.parametrize("victim", ["git", "worker"])
@pytest.mark.full
def test_a_commit_that_is_cut_short_has_an_unknown_outcome(site, tmp_path, victim):
    where = mcp_servers.repository(tmp_path / "repo")
    (hook := tmp_path / "repo/.git/hooks/pre-commit").write_text(f"#!/bin/sh\necho >> {tmp_path}/started\nsleep 600\n")
    hook.chmod(0o755)
    site.set_tenants(acme={"servers": [{"name": "git", "command": [mcp_servers.GIT]}]})
    server = site.serve()
    session = site.start("acme", call("git_git_commit", repo_path=where, message="Second"))
    eventually((tmp_path / "started").exists)
    family = mcp_servers.started_by(server.pid)

    if victim == "git":
        family[0].kill()
    else:
        kill(server)
        site.serve()

    site.api.post(
        f"calls/{site.call_when(session, 'unknown')['id']}/resolve", json={"output": "No commit.", "failed": True}
    )
    site.turn_when(session, "completed")
    assert (tmp_path / "started").read_text() == "\n"
    eventually(lambda: not any(map(clis.is_running, family)), what="the server's hook to end")
