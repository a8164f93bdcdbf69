import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from multiprocessing import get_context

from tests.support import clis
from tests.support.network import keep_to_loopback, use_port_range

from . import (
    files,
    held,
    history,
    intake,
    large,
    locked,
    outage,
    reading,
    resume,
    scale,
    start,
    streams,
    timers,
    turns,
    upgrade,
    watch,
)
from .measure import FULL, TINY
from .table import HEADER

BENCHMARKS = {
    "intake": intake.beside_peers,
    "resume": resume.beside_a_bare_client,
    "turns": turns.beside_peers,
    "slow": turns.with_a_slow_model,
    "held": held.memory_and_connections,
    "workers": turns.with_more_workers,
    "outage": outage.healthy_beside_limited,
    "locked": locked.others_beside_a_locked_session,
    "scale": scale.large_beside_small,
    "timers": timers.asleep_and_waking,
    "history": history.long_beside_short,
    "reading": reading.long_beside_short,
    "large": large.large_beside_small,
    "files": files.in_a_checkout,
    "watch": watch.live_and_idle,
    "streams": streams.delay_and_cost,
    "start": start.second_start,
    "upgrade": upgrade.from_release_2,
}


def full_rows(names):
    for name in names:
        yield from BENCHMARKS[name](FULL)


def tiny_rows(names):
    """Nobody reads their figures, so two parts share the machine."""
    with ProcessPoolExecutor(2, get_context("fork")) as pool:
        yield from chain.from_iterable(pool.map(_tiny_part, names))


def _tiny_part(name):
    use_port_range(list(BENCHMARKS).index(name))
    return list(BENCHMARKS[name](TINY))


parser = argparse.ArgumentParser(prog="make bench")
parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=BENCHMARKS)
parser.add_argument("--tiny", action="store_true", help="only show that it works: the figures mean nothing")
arguments = parser.parse_args()

clis.cli()
keep_to_loopback()
began = time.monotonic()
print(HEADER, flush=True)
for row in (tiny_rows if arguments.tiny else full_rows)(arguments.only):
    print(row, flush=True)
print(f"\nEvery result was checked. It took {time.monotonic() - began:.0f} s.")
