"""A project whose code changes settings of its database connection, as row-level security needs."""

import pytest

from sdk_bridge.testing import call
from tests.support.waiting import eventually

pytestmark = pytest.mark.programs

THREADS = 6  # few, so that each runs several kinds of code
READERS = {"handler", "async handler", "rule", "configure", "hook", "receiver", "host's task"}


def run_turn(site, celery, way):
    """Run each kind of users' code, and then the host's tasks. Returns what the handlers found at their ends."""
    ended = len(site.starts("ended"))
    calls = [call("handler", way=way), call("async_handler", way=way)]
    prompt = site.model.script(calls, lambda request: " ".join(request.results))
    started = site.api.post("sessions", json={"agent": "worker", "prompt": prompt, "metadata": {"way": way}})
    output = site.turn_when(started.raise_for_status().json()["id"], "completed")["output"]
    eventually(lambda: len(site.starts("ended")) >= ended + 2, what="the hook and the receiver")
    for _ in range(2 * THREADS):
        celery.send_task("host.read")
    eventually(lambda: len(site.starts("ended")) >= ended + 2 + 2 * THREADS, what="the host's tasks")
    return output


@pytest.mark.parametrize("djangos_pool", ["", "yes"], ids=["no pool", "Django's pool"])
def test_a_setting_holds_for_the_code_that_made_it_and_reaches_no_other(host, postgres, celery, djangos_pool):
    site = host("connection_settings", DATABASE_URL=postgres.new_database(), DJANGOS_POOL=djangos_pool)
    site.worker(concurrency=THREADS)
    site.web()

    outputs = [run_turn(site, celery, way) for way in ("SET", "SET", "set_config", "set_config")]

    reads = site.starts("read")
    assert {read["reader"] for read in reads} == READERS
    assert {f"{read['found']} -> {read['reader']}" for read in reads if read["found"]} == set()
    assert outputs == ["It is handler. It is async handler."] * 4
