"""One step of a long session beside one of a short session, each restored from the database."""

from concurrent.futures import ThreadPoolExecutor
from statistics import median

from .measure import Round
from .peers.bare import bare_client
from .rig import rig
from .table import at_most, middle, row

SESSIONS = 2  # of each length


def long_beside_short(sizes):
    lengths = sizes.history, sizes.history // 10
    with rig() as layover, bare_client(layover.model) as bare, ThreadPoolExecutor(2 * SESSIONS) as pool:
        layover.add_worker()
        sessions = list(pool.map(lambda turns: _grow(layover, turns), lengths * SESSIONS))
        rounds = [_one_round(layover, bare, sessions) for _ in range(sizes.rounds + 1)][1:]
    long, short = (
        [[Round(median(step[figure] for step in steps[first::2])) for steps in rounds] for figure in range(3)]
        for first in (0, 1)
    )
    work, beside = f"A step after {lengths[0]} turns", f"after {lengths[1]}"
    yield row(f"{work}: bytes of write-ahead log", long[0], beside, short[0], at_most(1.1))
    growth = middle(long[2]) / middle(short[2])
    yield row(f"{work}: callback to model, ms", long[1], beside, short[1], at_most(round(growth, 2)))
    yield row(f"{work}: the same, ms", long[1], "a bare client", long[2], at_most(1.5))


def _grow(layover, turns):
    layover.add_turns(turns - 1, session := layover.look_up())
    return session


def _one_round(layover, bare, sessions):
    parked = [layover.park(session) for session in sessions]
    layover.unload_everything()
    return [_step(layover, bare, each) for each in parked]


def _step(layover, bare, parked):
    """The bytes that Layover writes, its time, and the bare client's."""
    theirs, restores = bare.resume_restored(parked, layover.journal(parked.session)), layover.restores(parked.session)
    position = "SELECT pg_current_wal_insert_lsn() - '0/0'"
    [(before,)] = layover.rows(position)
    ours = layover.resume(parked)
    [(after,)] = layover.rows(position)
    assert layover.restores(parked.session) == restores + 1
    return int(after - before), 1000 * ours, 1000 * theirs
