"""Whole turns with one tool call: a new session, two model requests, and the answer."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from sdk_bridge.copilot.download import cache_folder
from tests.support import clis

from .measure import Round, alternate, cpu_seconds, rate
from .model import prompt_for
from .peers import EXECUTABLES
from .rig import rig
from .table import at_least, row

AT_ONCE = 10
SLOW_MODEL_THREADS = 4  # for each worker, so that threads run out before two cores do


def beside_the_sdk(sizes):
    with rig() as layover, ExitStack() as stack:
        layover.add_worker()
        sdks = [stack.enter_context(_start_sdk(each, layover.model)) for each in EXECUTABLES.values()]
        our_round = partial(_our_round, layover, sizes.turns, AT_ONCE)
        ours, *theirs = alternate(sizes.rounds, our_round, *(partial(_sdk_round, sdk, sizes.turns) for sdk in sdks))
        costs = [_database_costs(layover, our_round, sizes.turns) for _ in range(sizes.rounds)]
    for name, rounds in zip(EXECUTABLES, theirs, strict=True):
        yield row(f"Turns a second, {AT_ONCE} at once", ours, f"the official SDK, {name}", rounds, at_least(0.8))
    yield row("PostgreSQL alone, for each such turn: kB stored", costs)


def with_more_workers(sizes):
    with ExitStack() as stack:
        contestants = []
        for workers in sizes.workers:
            layover = stack.enter_context(rig(model_seconds=1))
            for _ in range(workers):
                layover.add_worker(SLOW_MODEL_THREADS)
            at_once = 2 * workers * SLOW_MODEL_THREADS
            contestants.append(partial(_our_round, layover, 2 * at_once, at_once))
        one, *more = alternate(min(sizes.rounds, 3), *contestants)
    for workers, rounds in zip(sizes.workers[1:], more, strict=True):
        work = f"Turns a second, a model that takes 1 s, {workers} workers"
        yield row(work, rounds, "1 worker", one, at_least(0.75 * workers))


def _our_round(layover, turns, at_once):
    with ThreadPoolExecutor(at_once) as pool, rate(turns, layover.pids) as result:
        list(pool.map(lambda _: layover.look_up(), range(turns)))
    return result


def _database_costs(layover, one_round, turns):
    def totals():
        [(size,)] = layover.rows("SELECT pg_database_size(current_database())")
        return size / 1000, 1000 * cpu_seconds([layover.postgres.process.pid])

    before = totals()
    one_round()
    return Round(*((after - earlier) / turns for after, earlier in zip(totals(), before, strict=True)))


def _start_sdk(version, model):
    arguments = [clis.cli(version), cache_folder() / "home", model.url, str(AT_ONCE)]
    command = [sys.executable, "-m", "benchmarks.peers.sdk", *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def _sdk_round(sdk, turns):
    prompts, keys = zip(*(prompt_for("lookup") for _ in range(turns)), strict=True)
    with rate(turns, [sdk.pid]) as result:
        print(json.dumps(prompts), file=sdk.stdin, flush=True)
        answers = json.loads(sdk.stdout.readline())
    assert answers == [f"found {key}" for key in keys]
    return result
