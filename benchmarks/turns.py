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
from .peers import EXECUTABLES, durable_client
from .rig import rig
from .table import at_least, row

AT_ONCE = 10
SLOW_MODEL_THREADS = 4  # for each worker, so that threads run out before two cores do


def beside_peers(sizes):
    with rig() as layover, ExitStack() as stack:
        layover.add_worker()
        sdks = [stack.enter_context(_start_sdk(each, layover.model, AT_ONCE)) for each in EXECUTABLES.values()]
        our_round = partial(_round, layover, sizes.turns, AT_ONCE)
        durable_round = partial(_round, durable_client.DurableAgent(layover), sizes.turns, AT_ONCE)
        sdk_rounds = (partial(_sdk_round, sdk, sizes.turns) for sdk in sdks)
        ours, durable, *theirs = alternate(sizes.rounds, our_round, durable_round, *sdk_rounds)
        costs = [_database_costs(layover, our_round, sizes.turns) for _ in range(sizes.rounds)]
    work = f"Turns a second, {AT_ONCE} at once"
    for name, rounds in zip(EXECUTABLES, theirs, strict=True):
        yield row(work, ours, f"the official SDK, {name}", rounds, at_least(0.8))
    yield row(work, ours, durable_client.NAME, durable)
    yield row("PostgreSQL alone, for each such turn: kB stored", costs)


def with_a_slow_model(sizes):
    at_once, seconds = sizes.slow_at_once, sizes.slow_seconds
    turns = sizes.rounds * at_once
    with rig(seconds) as layover, _start_sdk(clis.CURRENT, layover.model, at_once) as sdk:
        layover.add_worker()
        over_http = [partial(_round, each, turns, at_once) for each in (layover, durable_client.DurableAgent(layover))]
        ours, durable, theirs = alternate(sizes.long_rounds, *over_http, partial(_sdk_round, sdk, turns))
    work = f"Turns a second, a model that takes {seconds:g} s, {at_once} at once"
    yield row(work, ours, "the official SDK, same executable", theirs, at_least(0.9))
    yield row(work, ours, durable_client.NAME, durable, at_least(1))


def with_more_workers(sizes):
    with ExitStack() as stack:
        contestants = []
        for workers in sizes.workers:
            layover = stack.enter_context(rig(model_seconds=1))
            for _ in range(workers):
                layover.add_worker(SLOW_MODEL_THREADS)
            at_once = 2 * workers * SLOW_MODEL_THREADS
            contestants.append(partial(_round, layover, 2 * at_once, at_once))
        one, *more = alternate(sizes.long_rounds, *contestants)
    for workers, rounds in zip(sizes.workers[1:], more, strict=True):
        work = f"Turns a second, a model that takes 1 s, {workers} workers"
        yield row(work, rounds, "1 worker", one, at_least(0.75 * workers))


def _round(contestant, turns, at_once):
    with ThreadPoolExecutor(at_once) as pool, rate(turns, contestant.pids) as result:
        list(pool.map(lambda _: contestant.look_up(), range(turns)))
    return result


def _database_costs(layover, one_round, turns):
    def totals():
        [(size,)] = layover.rows("SELECT pg_database_size(current_database())")
        return size / 1000, 1000 * cpu_seconds([layover.postgres.process.pid])

    before = totals()
    one_round()
    return Round(*((after - earlier) / turns for after, earlier in zip(totals(), before, strict=True)))


def _start_sdk(version, model, at_once):
    arguments = [clis.cli(version), cache_folder() / "home", model.url, str(at_once)]
    command = [sys.executable, "-m", "benchmarks.peers.sdk", *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def _sdk_round(sdk, turns):
    prompts, keys = zip(*(prompt_for("lookup") for _ in range(turns)), strict=True)
    with rate(turns, [sdk.pid]) as result:
        print(json.dumps(prompts), file=sdk.stdin, flush=True)
        answers = json.loads(sdk.stdout.readline())
    assert answers == [f"found {key}" for key in keys]
    return result
