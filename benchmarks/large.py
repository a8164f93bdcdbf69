"""A callback at the size limit, beside one of a tenth of that."""

import json
import time
import tracemalloc
from functools import partial

from tests.support import bulk
from tests.support.deployment import envelope

from .measure import Round, alternate, latency
from .rig import rig
from .table import at_most, row

SIZES = 4 * 2**20, 400_000
REQUESTS = 3  # for each round


def large_beside_small(sizes):
    with rig() as layover:
        bulk.fill(layover.database, 2 * (REQUESTS + 1) * (sizes.rounds + 1), finished_turns=False)
        waits = layover.rows("SELECT token, id::text FROM sessions_app_call")
        times = alternate(sizes.rounds, *(partial(_timed_round, layover, waits, size) for size in SIZES))
        peaks = alternate(sizes.rounds, *(partial(_traced_round, layover, waits, size) for size in SIZES))
        stored = layover.rows(
            "SELECT count(*) FROM sessions_app_terminalevent WHERE length(output) > %s", 0.9 * SIZES[1]
        )
        assert stored == [(2 * (REQUESTS + 1) * (sizes.rounds + 1),)] and not waits
    yield row("A 4 MiB callback, ms", times[0], "400 kB", times[1], at_most(12))
    yield row("A 4 MiB callback, peak MB allocated", peaks[0], "400 kB", peaks[1], at_most(12))


def body(call_id, size):
    """A table of results, filled up to the size with white space."""
    rows = [{"test": f"suite.case_{n:07}", "seconds": n % 997 / 8, "passed": n % 7 > 0} for n in range(size // 69)]
    text = json.dumps(envelope(call_id, output=rows)).encode()
    assert 0.95 * size < len(text) <= size, len(text)
    return text.ljust(size)


def print_peak(token, call_id, size):
    """Runs in a Django process of its own, since tracing slows everything down."""
    from django.test import Client

    client, data = Client(SERVER_NAME="localhost"), body(call_id, size)
    client.post(f"/eve/v1/callback/{token}", "{}", "application/json")  # for its imports
    tracemalloc.start()
    assert client.post(f"/eve/v1/callback/{token}", data, "application/json").status_code == 202
    print(tracemalloc.get_traced_memory()[1])


def _timed_round(layover, waits, size):
    def post(wait):
        token, data = wait
        began = time.monotonic()
        layover.sender().post(f"/eve/v1/callback/{token}", data, 202)
        return time.monotonic() - began

    batch = [(token, body(call_id, size)) for token, call_id in (waits.pop() for _ in range(REQUESTS))]
    return latency(post, batch, layover.pids)


def _traced_round(layover, waits, size):
    program = f"from benchmarks.large import print_peak; print_peak{(*waits.pop(), size)}"
    return Round(int(layover.site.manage("shell", "-v0", "-c", program)) / 1e6)
