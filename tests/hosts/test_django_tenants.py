"""A project that keeps each tenant in a schema of its own, with django-tenants."""

import threading

import psycopg
import pytest

from sdk_bridge.testing import call

pytestmark = pytest.mark.programs

TENANTS = [f"tenant_{number}" for number in range(20)]


def test_concurrent_handlers_each_read_their_own_tenants_row(host, postgres):
    site = host("with_tenants", DATABASE_URL=(url := postgres.new_database()))
    with psycopg.connect(url) as database:
        for name in TENANTS:
            database.execute(f"CREATE SCHEMA {name}; CREATE TABLE {name}.account AS SELECT '{name}'::text AS holder")
    site.worker(concurrency=64)
    site.web()
    all_turns = threading.Barrier(len(TENANTS), timeout=60)

    def start(name):
        def call_with_the_others(request):
            all_turns.wait()
            return call("read_twice", tenant=name)

        return site.start(call_with_the_others, lambda request: request.results[0])

    sessions = [start(name) for name in TENANTS]

    outputs = [site.turn_when(session, "completed")["output"] for session in sessions]
    assert outputs == [f"{name} {name}" for name in TENANTS]
