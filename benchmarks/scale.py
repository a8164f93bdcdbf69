"""A large database beside a small one."""

import time
from functools import partial

from tests.support import bulk

from .measure import alternate, at_rest, latency
from .resume import restored_rounds
from .rig import rig
from .table import at_most, middle, row

REQUESTS = 5  # for each page and round


def large_beside_small(sizes):
    with rig() as large:
        bulk.fill(large.database, sizes.sessions)
        yield from _pages(large, sizes)
        yield from _parked(large, sizes)


def _pages(large, sizes):
    with rig() as small:
        bulk.fill(small.database, sizes.sessions // 100)
        for each in (large, small):
            each.site.log_in()
        yield _worst("pages and lists", bulk.PAGES, (large, small), sizes, at_most(1.5))
        yield _worst("searches and metadata filters", bulk.SEARCHES, (large, small), sizes, at_most(2))


def _worst(what, addresses, rigs, sizes, target):
    """One row, for the address whose time grows most."""
    results = {
        name: alternate(sizes.rounds, *(partial(_page_round, each, address) for each in rigs))
        for name, address in addresses.items()
    }
    name = max(results, key=lambda name: middle(results[name][0]) / middle(results[name][1]))
    work = f"The worst of {len(results)} {what} ({name}), {sizes.sessions:,} sessions, ms"
    return row(work, results[name][0], "1% of the rows", results[name][1], target)


def _page_round(layover, address):
    def fetch(_):
        began = time.monotonic()
        response = layover.site.http.get(address, headers=layover.site.api.headers, follow_redirects=True)
        assert response.status_code == 200 and "/login/" not in response.url.path, address
        return time.monotonic() - began

    return latency(fetch, range(REQUESTS), layover.pids)


def _parked(large, sizes):
    with rig() as small:
        bulk.fill(small.database, sizes.sessions // 1000)
        both = (large, small)
        for each in both:
            each.add_worker()
        resumes = alternate(sizes.rounds, *(restored_rounds(each, sizes)[1] for each in both))
        idle, memory = zip(*(at_rest(both, sizes.idle_seconds) for _ in range(sizes.rounds)), strict=True)
    many, few = f"{sizes.sessions:,} parked turns", f"{sizes.sessions // 1000:,} parked turns"
    for work, (ours, theirs) in {
        "worker and runtime memory, MB": zip(*memory, strict=True),
        "idle CPU of worker and database, ms a second": zip(*idle, strict=True),
        "callback to model, restored, ms": resumes,
    }.items():
        yield row(f"{many}: {work}", ours, few, theirs, at_most(1.1))
