"""PostgreSQL, Redis, and workers in processes of their own."""

import os
import signal
import threading

import pytest
import redis as redis_client

from sdk_bridge.testing import Slow, call
from tests.support import clis
from tests.support.book import TASK, Reader
from tests.support.deployment import descendants, kill
from tests.support.servers import Postgres
from tests.support.waiting import eventually

pytestmark = pytest.mark.programs


@pytest.fixture
def site(deploy, postgres, redis):
    site = deploy(DATABASE_URL=postgres.new_database(), REDIS_URL=redis.url)
    site.serve("--no-worker")
    return site


@pytest.mark.parametrize(
    ("version", "pool", "end"),
    [
        (clis.CURRENT, "threads", "SIGKILL"),
        pytest.param(clis.CURRENT, "prefork", "SIGTERM", marks=pytest.mark.full),
        pytest.param(clis.CURRENT, "prefork", "SIGKILL", marks=pytest.mark.full),
        (clis.PROTOCOL_2, "threads", "SIGTERM"),
    ],
)
def test_the_whole_story_with_a_separate_worker(site, model, version, pool, end):
    model.strict = version not in clis.OLD
    worker = site.worker(pool, concurrency=2, LAYOVER_COPILOT_CLI_PATH=str(clis.cli(version)))
    steps = [call("look", value="a"), call("charge", value="b")], call("refund", value="c"), call("build", value="d")
    session = site.start(*steps, "All done.")
    approval = eventually(lambda: [each for each in site.turn(session)["calls"] if each["kind"] == "permission"])[0]
    site.api.post(f"calls/{approval['id']}/approve")
    job = site.job(session)

    assert site.http.post(
        job["url"], json={"callId": "-", "subagentName": "-", "event": {"status": "working"}}
    ).is_error
    assert [site.finish(job, "<d>").json()["verdict"] for _ in range(2)] == ["accepted", "duplicate"]

    assert site.turn_when(session, "completed")["output"] == "All done."
    assert model.requests[-1].results == ["<a>", "<b>", "<c>", "<d>"]
    assert (len(model.requests), sorted(start["value"] for start in site.starts())) == (4, list("abcd"))
    family = descendants(worker)
    worker.send_signal(signal.Signals[end])
    worker.wait(60)
    eventually(lambda: not any(map(clis.is_running, family)), what="the worker's children to end")


def test_a_pool_process_that_is_ended_in_a_handler_leaves_the_outcome_unknown(site):
    """Its SIGTERM arrives as a SystemExit, which must not be taken for the handler's own."""
    site.worker("prefork", concurrency=2)
    session = site.start(call("charge", value="a", until="never"))

    os.kill(eventually(site.starts)[0]["pid"], signal.SIGTERM)

    assert site.call_when(session, "unknown")["result"] is None


@pytest.mark.parametrize("trouble", [pytest.param("frozen", marks=pytest.mark.full), "down", "emptied"])
def test_a_callback_is_acknowledged_and_its_turn_resumes_whatever_ails_the_broker(site, redis, trouble):
    worker = site.worker()
    session = site.start(call("build", value="a"))
    job = site.job(session)
    site.call_when(session, "pending")

    if trouble == "emptied":
        kill(worker)
        assert site.finish(job, "<a>").status_code == 202
        with redis_client.Redis.from_url(redis.url) as broker:
            eventually(lambda: broker.llen("celery"))
            broker.flushall()
        site.worker()
    else:
        redis.process.send_signal(signal.SIGSTOP) if trouble == "frozen" else redis.stop()
        assert site.finish(job, "<a>").status_code == 202
        assert site.turn(session)["state"] == "parked"
        redis.process.send_signal(signal.SIGCONT) if trouble == "frozen" else redis.start()

    site.turn_when(session, "completed")


def test_with_the_database_down_the_answer_is_503_and_a_handlers_result_waits(deploy, redis, tmp_path):
    with Postgres() as postgres:
        site, gate = (
            deploy(DATABASE_URL=postgres.url(), REDIS_URL=redis.url, LAYOVER_LEASE_SECONDS=20),
            tmp_path / "gate",
        )
        site.serve()
        session = site.start([call("build", value="a"), call("charge", value="b", until=str(gate))])
        job = site.job(session)
        eventually(lambda: site.starts("charge"))

        postgres.stop()
        gate.touch()
        answer = site.finish(job, "<a>")
        assert (answer.status_code, answer.json()["ok"], site.http.get("/healthz").status_code) == (503, False, 503)
        postgres.start()

        assert site.finish(job, "<a>").json()["verdict"] == "accepted"
        site.turn_when(session, "completed")
        assert site.model.requests[-1].results == ["<a>", "<b>"]
        assert job["url"].rpartition("/")[2] not in site.log


@pytest.mark.full
def test_a_message_that_redis_delivers_again_while_its_task_runs_has_one_effect(site, redis, tmp_path):
    site.worker(), site.worker()
    session = site.start(call("charge", value="a", until=str(tmp_path / "gate")))
    running = site.call_when(session, "running")

    again = f"from sessions_app.site import app; app.send_task('layover.run_tool', ['{running['id']}'])"
    site.manage("shell", "-c", again)
    with redis_client.Redis.from_url(redis.url) as broker:
        eventually(lambda: not broker.llen("celery"))
    (tmp_path / "gate").touch()

    site.turn_when(session, "completed")
    assert len(site.starts()) == 1


@pytest.mark.full
def test_a_worker_with_prefetched_messages_outlives_a_restart_of_redis(site, redis, model):
    worker, release = site.worker(concurrency=1), threading.Event()
    sessions = [site.start(lambda request: release.wait(60) and "Done.") for _ in range(3)]
    eventually(lambda: model.requests)

    redis.stop()
    eventually(lambda: "Connection to broker lost" in site.log)
    redis.start()
    release.set()

    assert [site.turn_when(session, "completed")["output"] for session in sessions] == ["Done."] * 3
    assert worker.poll() is None


@pytest.mark.long
@pytest.mark.full
def test_a_long_turn_on_three_workers_finishes_though_its_summaries_are_slow(deploy, model, postgres, redis):
    model.default, model.window = Reader(60, Slow(5, "Some pages were read.")), 25_000
    site = deploy(DATABASE_URL=postgres.new_database(), REDIS_URL=redis.url, LAYOVER_AGENTS="tests.support.book")
    site.serve("--no-worker")
    for _ in range(3):
        site.worker(concurrency=2)

    session = site.api.post("sessions", json={"agent": "reader", "prompt": TASK}).json()["id"]

    turn = eventually(lambda: (turn := site.turn(session))["state"] in ("completed", "failed") and turn, 200)
    assert (turn["output"], model.refusals) == ("Read it all.", [])
    assert [each["arguments"]["number"] for each in turn["calls"]] == list(range(1, 61))
    assert model.default.summaries >= 3
