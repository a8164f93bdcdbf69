"""Watching a headless server: how soon its events can be read, and what idle sessions cost."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from statistics import quantiles

import psutil

from sdk_bridge.testing import ScriptedModel, Slow, call
from tests.support.headless import Headless, Owner
from tests.support.waiting import eventually

from .measure import Round, own_cpu_seconds
from .model import PATIENCE_SECONDS
from .rig import rig
from .table import at_most, row, under

ACTIVE, FEW = 20, 10
COMPLETED = "SELECT count(*) FROM sessions_app_turn WHERE state = 'completed'"
NEW_EVENTS = "SELECT id, extract(epoch FROM created_at)::float FROM sessions_app_entry WHERE id > %s ORDER BY id"


def live_and_idle(sizes):
    for model_seconds in (1, 0):
        with _watched() as (layover, owner):
            rounds = [_active_round(layover, owner, model_seconds, sizes.idle_seconds) for _ in range(sizes.rounds + 1)]
        work = f"A watched event until it is readable, {ACTIVE} sessions on a model that takes {model_seconds} s"
        yield row(f"{work}, p95 ms", [p95 for p95, _ in rounds[1:]], target=under(500))
        yield row("Turns a second meanwhile", [rate for _, rate in rounds[1:]])
    yield from _idle(sizes)


@contextmanager
def _watched():
    with Headless() as server, ScriptedModel() as model, Owner(server, model) as owner, rig() as layover:
        layover.site.environment |= {"WATCHED_ADDRESS": server.address, "WATCHED_TOKEN": server.token}
        layover.add_worker()
        eventually(lambda: layover.rows("SELECT FROM sessions_app_watchedserver WHERE heard_at IS NOT NULL"))
        yield layover, owner


def _active_round(layover, owner, model_seconds, seconds):
    """From the time that the server gave an event, until a query first finds it. It looks every 10 ms."""
    is_over, delays = threading.Event(), []
    ((last,),), ((before,),) = (
        layover.rows("SELECT coalesce(max(id), 0) FROM sessions_app_entry"),
        layover.rows(COMPLETED),
    )

    def converse(number):
        time.sleep(number / ACTIVE * 2 * model_seconds)
        session, turns = owner.create(), 0
        while not (turns and is_over.is_set()):
            owner.run(session, Slow(model_seconds, call("look", value=turns)), Slow(model_seconds, "Done."))
            turns += 1
        return turns

    began = time.monotonic()
    with ThreadPoolExecutor(ACTIVE) as pool:
        owners = [pool.submit(converse, number) for number in range(ACTIVE)]
        threading.Timer(seconds, is_over.set).start()
        has_all = False
        while not has_all:
            assert time.monotonic() < began + seconds + PATIENCE_SECONDS, layover.site.log
            time.sleep(0.01)
            turns = all(each.done() for each in owners) and sum(each.result() for each in owners)
            has_all = turns and layover.rows(COMPLETED) == [(before + turns,)]
            found, now = layover.rows(NEW_EVENTS, last), time.time()
            delays += [now - at for _, at in found]
            last = found[-1][0] if found else last
    return Round(1000 * quantiles(delays, n=20)[-1]), Round(turns / (time.monotonic() - began))


def _one_turn(owner):
    owner.run(owner.create(), call("look", value=1), "Done.")


def _idle(sizes):
    """Both workers are measured over the same stretches of time. Each session was watched live, and stays loaded."""
    counts = sizes.watched, FEW
    with ExitStack() as stack:
        workers = []
        for count in counts:
            layover, owner = stack.enter_context(_watched())
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(_one_turn, [owner] * count))
            eventually(lambda layover=layover, count=count: layover.rows(COMPLETED) == [(count,)], PATIENCE_SECONDS)
            workers.append(layover.workers[0].pid)
        cpu, memory = [[], []], [[], []]
        for _ in range(sizes.rounds + 1):
            before = [own_cpu_seconds(pid) for pid in workers]
            time.sleep(sizes.idle_seconds)
            for index, pid in enumerate(workers):
                cpu[index].append(Round(1000 * (own_cpu_seconds(pid) - before[index]) / sizes.idle_seconds))
                memory[index].append(Round(psutil.Process(pid).memory_info().rss / 1e6))
    for what, (many, few) in (("CPU, ms a second", cpu), ("memory, MB", memory)):
        yield row(
            f"Watching {counts[0]:,} idle sessions: the worker's {what}", many[1:], str(FEW), few[1:], at_most(1.1)
        )
