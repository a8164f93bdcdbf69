"""Many model requests and handlers under way in one worker, on few connections."""

import threading

import psycopg
import pytest

from sdk_bridge.testing import call
from tests.support.servers import PgBouncer, Postgres
from tests.support.waiting import eventually

pytestmark = [pytest.mark.programs, pytest.mark.full]

AT_ONCE = 100
MOST_CONNECTIONS = 14  # as the manual says
USUAL_TIMES = {"LAYOVER_LEASE_SECONDS": 20, "LAYOVER_SWEEP_SECONDS": 2}
OF_WORKER = "SELECT pid FROM pg_stat_activity WHERE application_name = 'worker'"


@pytest.fixture
def gate():
    yield (gate := threading.Event())
    gate.set()


def after(gate, step):
    return lambda request: gate.wait(200) and step


def test_a_hundred_model_requests_and_then_as_many_handlers_hold_no_connection(deploy, model, redis, gate, tmp_path):
    with Postgres("max_connections=30", "fsync=off") as server, psycopg.connect(server.url(), autocommit=True) as db:
        site = deploy(DATABASE_URL=server.url(), REDIS_URL=redis.url, **USUAL_TIMES)
        site.serve("--no-worker")
        site.worker(concurrency=0, PGAPPNAME="worker")  # which stands for the default
        counts, ever = [], set()

        def counting(look):
            def count():
                counts.append(len(open_now := db.execute(OF_WORKER).fetchall()))
                ever.update(open_now)

            eventually(lambda: count() or look(), 120)

        step = after(gate, call("count_users", until=str(tmp_path / "gate")))
        sessions = [site.start(step, lambda request: request.results[0]) for _ in range(AT_ONCE)]
        counting(lambda: len(model.requests) == AT_ONCE)
        gate.set()
        counting(lambda: len(site.starts()) == AT_ONCE)
        (tmp_path / "gate").touch()

        assert [site.turn_when(session, "completed")["output"] for session in sessions] == ["1"] * AT_ONCE
        assert 0 < max(counts) <= MOST_CONNECTIONS
        assert len(ever) <= 2 * MOST_CONNECTIONS  # so they are used again
        assert (len(model.requests), "WARNING" in site.log) == (2 * AT_ONCE, False)


def test_on_sqlite_turns_past_the_threads_queue_and_the_overview_says_so(deploy, model, gate):
    site = deploy(**USUAL_TIMES)
    site.serve("--threads", "40")
    site.log_in()

    sessions = [site.start(after(gate, "Late.")) for _ in range(45)]

    eventually(lambda: "10 sessions held up, the oldest for" in site.http.get("/admin/sessions_app/").text)
    assert len(model.requests) == 35  # an eighth is kept for the other agents
    gate.set()
    assert {site.turn_when(session, "completed")["output"] for session in sessions} == {"Late."}


def test_a_turn_runs_through_pgbouncer_from_an_empty_database(deploy, postgres, redis):
    with PgBouncer(postgres) as bouncer:
        url = bouncer.url(postgres.new_database().rpartition("/")[2])
        site = deploy(DATABASE_URL=url, REDIS_URL=redis.url, migration="0001", from_copy=False)
        site.serve()
        session = site.start(call("build", value="a"), lambda request: request.results[0])

        assert site.finish(site.job(session), "built").status_code == 202
        assert site.turn_when(session, "completed")["output"] == "built"
