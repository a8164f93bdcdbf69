"""A project whose PostgreSQL server has fewer connections than its worker has handlers."""

import threading

import pytest

from sdk_bridge.testing import call
from tests.support.servers import Postgres
from tests.support.waiting import eventually

pytestmark = [pytest.mark.programs, pytest.mark.full]

TURNS, CALLS = 16, 8  # 128 handlers, as many as a worker with 256 threads runs at once


@pytest.fixture
def small_server():
    with Postgres("max_connections=50", "fsync=off") as server:
        yield server


def test_handlers_that_query_and_then_wait_all_succeed_and_leave_a_connection_for_healthz(small_server, host):
    site = host("slow_handlers", DATABASE_URL=small_server.url())
    site.worker(concurrency=256)
    site.web(DATABASE_URL=f"{small_server.url()}?conn_max_age=0")  # so each probe has to connect
    all_turns, statuses = threading.Barrier(TURNS, timeout=60), set()

    def call_with_the_others(request):
        all_turns.wait()
        return [call("query_then_wait", number=number) for number in range(CALLS)]

    def probe_until_all_have_ended():
        statuses.add(site.http.get("/healthz").status_code)
        return len(site.starts("ended")) >= TURNS * CALLS

    sessions = [site.start(call_with_the_others, lambda request: ", ".join(request.results)) for _ in range(TURNS)]
    eventually(probe_until_all_have_ended, 120, pause=0.1)

    outputs = [site.turn_when(session, "completed")["output"] for session in sessions]
    assert outputs == [", ".join(f"ops {number}" for number in range(CALLS))] * TURNS
    assert statuses == {200}
