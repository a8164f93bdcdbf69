import pytest

from sdk_bridge.testing import call
from tests.support.deployment import LAYOVER, kill
from tests.support.headless import TOKEN, Headless, Owner
from tests.support.waiting import eventually

pytestmark = pytest.mark.programs


@pytest.fixture
def owner(model):
    model.strict = False
    with Headless() as server, Owner(server, model) as program:
        yield program


def ours(site, session):
    return eventually(lambda: site.api.get("sessions", params={"remote_id": session.session_id}).json()["results"])[0]


def test_a_first_look_needs_no_code_and_no_runtime(deploy, owner, tmp_path):
    site = deploy(LAYOVER_AGENTS="", COPILOT_CONNECTION_TOKEN=TOKEN, PATH="", XDG_CACHE_HOME=tmp_path / "empty")
    owner.run(session := owner.create(), call("look", value=1), "Done.")

    site.serve("--watch", owner.server.address)

    found = ours(site, session)
    assert (found["agent"], site.turn_when(found["id"], "completed")["output"]) == (
        f"127-0-0-1-{owner.server.port}",
        "Done.",
    )
    site.log_in()
    assert "Changes nothing." in site.http.get("/admin/sessions_app/runtime/").text
    assert "Watching" in site.log and TOKEN not in site.log
    assert "Start a session" not in site.http.get("/admin/sessions_app/").text
    assert "protocol 3, 1 session" in site.manage("doctor", "--watch", owner.server.address)
    assert "HOST:PORT" in site.run(*LAYOVER, "serve", "--watch", "4321").stderr
    assert "declare a CopilotServer" in site.run(*LAYOVER, "serve", "--watch", "a:1", "--no-worker").stderr


@pytest.mark.parametrize("pool", ["threads", "prefork"])
@pytest.mark.full
def test_another_worker_takes_over_from_one_that_is_killed_or_stopped(deploy, owner, postgres, redis, pool):
    servers = {"DATABASE_URL": postgres.new_database(), "REDIS_URL": redis.url}
    site = deploy(WATCHED_ADDRESS=owner.server.address, WATCHED_TOKEN=TOKEN, **servers)
    site.serve("--no-worker")
    first = site.worker(pool, 2)
    steps = [call("refund", value="a"), call("refund", value="b"), "Done."]
    waiting = owner.ask(session := owner.create(), *steps)
    session_id = ours(site, session)["id"]
    eventually(lambda: [each["kind"] for each in site.turn(session_id)["calls"]] == ["permission"])

    kill(first)
    site.approve_next(session_id)
    second = site.worker(pool, 2)
    eventually(lambda: [each["kind"] for each in site.turn(session_id)["calls"]][2:] == ["permission"])
    second.terminate()
    second.wait(30)
    assert site.manage("shell", "-v0", "-c", "print(WatchedServer.objects.get().lease_until)").strip() == "None"
    site.approve_next(session_id)
    site.worker(pool, 2)

    assert waiting.result(60).data.content == site.turn_when(session_id, "completed")["output"] == "Done."
    assert [start["value"] for start in site.starts()] == ["a", "b"]
    assert "server prod: Copilot CLI" in site.run(*LAYOVER, "doctor").stdout
