"""Restarts, and old and new code side by side, with real workers and real signals."""

import signal
import threading

import psycopg
import pytest

from sdk_bridge.testing import Slow, call, in_order
from tests.support.deployment import kill
from tests.support.servers import Postgres
from tests.support.waiting import eventually

pytestmark = pytest.mark.programs


@pytest.fixture
def site(deploy, postgres, redis):
    site = deploy(DATABASE_URL=postgres.new_database(), REDIS_URL=redis.url, DEPLOYS=1)
    site.serve("--no-worker")
    return site


def stop(worker, signal_name="SIGTERM"):
    worker.send_signal(signal.Signals[signal_name])
    return worker.wait(60)


@pytest.mark.parametrize("pool", ["threads", "prefork", "solo"])
@pytest.mark.full
def test_on_sigterm_a_worker_hands_back_a_turn_whose_model_is_slow(site, model, pool):
    worker = site.worker(pool, 2)
    session = site.start(in_order(Slow(200, "Never said."), "Said after the restart."))
    eventually(lambda: model.requests)

    assert stop(worker) == 0

    assert site.manage("shell", "-v0", "-c", "print(Session.objects.due().get().attempts)") == "0\n"
    site.worker()
    assert site.turn_when(session, "completed")["output"] == "Said after the restart."


@pytest.mark.parametrize("pool", ["threads", "prefork"])
@pytest.mark.full
def test_on_sigterm_a_worker_lets_handlers_and_commands_finish_but_not_for_ever(site, pool):
    worker = site.worker(pool, 6 if pool == "threads" else 3, LAYOVER_SHUTDOWN_SECONDS="6")
    stuck = site.start(call("hang_in_thread"))
    eventually(site.starts)
    site.approve_next(command := site.start(site.command_call("command", seconds=4)))
    handler = site.start(call("charge", value="handler", seconds=3))
    eventually(lambda: len(site.starts()) == 3)

    assert stop(worker) == 0
    site.worker()

    assert [site.turn_when(each, "completed")["calls"][0]["result"]["ok"] for each in (command, handler)] == [True] * 2
    assert (site.call_when(stuck, "unknown")["name"], len(site.starts())) == ("hang_in_thread", 3)


@pytest.mark.parametrize("moment", ["during the command", "while the model thinks"])
@pytest.mark.full
def test_a_command_runs_once_though_its_worker_is_killed(site, model, moment):
    worker, is_during = site.worker(), moment == "during the command"
    thought = "Over." if is_during else in_order(Slow(200, "Never said."), "Over.")
    site.approve_next(session := site.start(site.command_call("once", seconds=20 * is_during), thought))
    eventually(lambda: site.starts() if is_during else len(model.requests) == 2)

    kill(worker)
    site.worker()

    if is_during:
        site.api.post(f"calls/{site.call_when(session, 'unknown')['id']}/resolve", json={"output": "<once>"})
    assert site.turn_when(session, "completed")["output"] == "Over."
    assert (len(site.starts()), model.requests[-1].text.count("<once>")) == (1, 1)


def test_beside_an_old_worker_a_new_agent_and_a_new_tool_lose_nothing(site):
    site.worker(DEPLOYS="0")
    site.wait_for_workers(1)
    sessions = [site.start(call("tool_1", value=f"early {n}"), agent="agent_1") for n in range(10)]
    site.log_in()
    eventually(lambda: "10 sessions held up" in site.http.get("/admin/sessions_app/").text)

    site.worker()
    site.wait_for_workers(2)
    sessions += [site.start(call("tool_1", value=f"late {n}")) for n in range(10)]

    for session in sessions:
        site.approve_next(session)
    for session in sessions:
        site.turn_when(session, "completed")
    assert len(site.starts()) == len({start["value"] for start in site.starts()}) == 20


@pytest.mark.full
def test_eight_hung_handlers_stop_neither_other_calls_nor_a_shutdown(site):
    worker = site.worker(concurrency=16)
    hung = [site.start(call("hang", value=str(n))) for n in range(8)]
    for session in hung:
        site.turn_when(session, "completed")
    count = len(site.starts("hang"))

    site.turn_when(site.start(call("charge", value="healthy")), "completed")

    assert count >= 7
    metric = f'layover_hung_handlers{{agent="worker",tool="hang"}} {count}.0'
    eventually(lambda: metric in site.api.get(f"{site.url}/metrics").text)
    assert stop(worker) == 0
    assert "layover_hung_handlers{" not in site.api.get(f"{site.url}/metrics").text


def test_a_provider_that_hangs_does_not_get_every_thread(site, model):
    site.worker(concurrency=4)
    release = threading.Event()
    for _ in range(6):
        site.start(lambda request: release.wait(200) and "Late.", agent="agent_1")
    eventually(lambda: len(model.requests) >= 3)

    try:
        site.turn_when(site.start(call("look", value="a")), "completed")
    finally:
        release.set()


@pytest.mark.parametrize("pool", ["threads", "prefork"])
@pytest.mark.full
def test_a_burst_of_2000_sessions_keeps_no_other_agents_turn_behind_it(site, pool):
    burst = "from sessions_app import engine; [engine.start_session('agent_1', 'Hi.') for _ in range(2000)]"
    site.manage("shell", "-c", burst)
    session = site.start(call("look", value="a"))

    site.worker(pool, 2)

    site.turn_when(session, "completed")
    assert int(site.manage("shell", "-v0", "-c", "print(Turn.objects.open().count())")) > 1500


@pytest.mark.full
def test_renewals_and_sweeps_go_on_when_the_server_has_no_connection_left(deploy, redis, tmp_path):
    with (
        Postgres("max_connections=40", "fsync=off") as postgres,
        psycopg.connect(postgres.url(), autocommit=True) as db,
    ):
        site = deploy(DATABASE_URL=postgres.url(), REDIS_URL=redis.url)
        site.serve()
        sessions = [site.start(call("charge", value=str(n), until=str(tmp_path / "gate"))) for n in range(4)]
        job = site.job(site.start(call("build", value="job")))
        eventually(lambda: len(site.starts()) == 5)

        with postgres.exhausted():
            two_leases = "UPDATE sessions_app_call SET deadline = now() + interval '8 s' WHERE id = %s"
            db.execute(two_leases, [job["call"]])
            eventually(lambda: db.execute("SELECT FROM sessions_app_terminalevent").rowcount, what="the deadline")
            states = db.execute("SELECT state FROM sessions_app_call WHERE name = 'charge'").fetchall()

        assert states == [("running",)] * 4
        (tmp_path / "gate").touch()
        for session in sessions:
            site.turn_when(session, "completed")


@pytest.mark.full
def test_a_gevent_worker_is_refused_unless_it_leaves_layovers_queue_to_others(site):
    assert site.worker("gevent").wait(60) == 1
    assert "Use --pool threads" in site.log

    for_the_host = site.worker("gevent", 8, "--queues", "emails", LAYOVER_LOG_LEVEL="INFO")

    eventually(lambda: "ready." in site.log)
    assert stop(for_the_host) == 0
