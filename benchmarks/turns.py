"""Whole turns with one tool call: a new session, two model requests, and the answer."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from sdk_bridge.copilot.download import cache_folder
from tests.support import clis

from .measure import alternate, rate
from .model import prompt_for
from .rig import rig
from .table import at_least, row

AT_ONCE = 10
SLOW_MODEL_THREADS = 4  # for each worker, so that threads run out before two cores do


def beside_the_sdk(sizes):
    with rig() as layover:
        layover.add_worker()
        arguments = [clis.cli(), cache_folder() / "home", layover.model.url, str(AT_ONCE)]
        command = [sys.executable, "-m", "benchmarks.peers.sdk", *arguments]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as sdk:
            ours, theirs = alternate(
                sizes.rounds, partial(_our_round, layover, sizes.turns, AT_ONCE), partial(_sdk_round, sdk, sizes.turns)
            )
    yield row(f"Turns a second, {AT_ONCE} at once", ours, "the official SDK", theirs, at_least(0.8))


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
    def turn(_):
        prompt, key = prompt_for("lookup")
        session = layover.sender().prompt(prompt)
        layover.model.heard_at(key)
        layover.check_answer(session, f"found {key}")

    with ThreadPoolExecutor(at_once) as pool, rate(turns, layover.pids) as result:
        list(pool.map(turn, range(turns)))
    return result


def _sdk_round(sdk, turns):
    prompts, keys = zip(*(prompt_for("lookup") for _ in range(turns)), strict=True)
    with rate(turns, [sdk.pid]) as result:
        print(json.dumps(prompts), file=sdk.stdin, flush=True)
        answers = json.loads(sdk.stdout.readline())
    assert answers == [f"found {key}" for key in keys]
    return result
