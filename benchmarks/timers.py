"""Many sleeping turns, and many that wake at once."""

import time

from tests.support import bulk

from .measure import Round, at_rest
from .model import prompt_for
from .rig import rig
from .table import at_most, row, under

PATIENCE_SECONDS = 900
OPEN_TIMERS = "kind = 'timer' AND state = 'pending'"
AS_TIMERS = "UPDATE sessions_app_call SET kind = 'timer', wakes_at = deadline, token = NULL"
# The row's `number` is there so that each row draws a moment of its own.
IN_THE_SAME_SECOND = f"""
    UPDATE sessions_app_call SET (wakes_at, deadline) = (
        SELECT at, at FROM (SELECT now() + (3 + random() + 0 * number) * interval '1 second' AS at) moment
    ) WHERE {OPEN_TIMERS} RETURNING id
"""
LATENESS = """
    SELECT count(*), extract(epoch FROM min(e.created_at - wakes_at)),
           extract(epoch FROM max(e.created_at) - min(wakes_at))
    FROM sessions_app_call c JOIN sessions_app_terminalevent e ON e.call_id = c.id AND e.source = 'timer'
    WHERE c.id = ANY(%s)
"""


def asleep_and_waking(sizes):
    with rig() as small:
        with rig() as large:
            for each, count in ((large, sizes.sessions), (small, sizes.sessions // 1000)):
                bulk.fill(each.database, count, finished_turns=False)
                for statement in (AS_TIMERS, "VACUUM ANALYZE", "CHECKPOINT"):
                    each.database.execute(statement)
                each.add_worker()
                each.look_up()
            idle, memory = zip(*(at_rest((large, small), sizes.idle_seconds) for _ in range(sizes.rounds)), strict=True)
        many, few = f"{sizes.sessions:,} sleeping turns", f"{sizes.sessions // 1000:,} sleeping turns"
        for work, rounds in (
            ("worker and runtime memory, MB", memory),
            ("idle CPU of worker and database, ms a second", idle),
        ):
            ours, theirs = zip(*rounds, strict=True)
            yield row(f"{many}: {work}", ours, few, theirs, at_most(1.1))
        small.database.execute("UPDATE sessions_app_call SET kind = 'deferred', wakes_at = NULL WHERE kind = 'timer'")
        wakings = [_waking(small, sizes.timers) for _ in range(sizes.long_rounds)]
    settled, completed = zip(*wakings, strict=True)
    yield row(
        f"{sizes.timers:,} timers due in the same second: until the last is settled, s", settled, target=under(10)
    )
    yield row("Until all of their turns have completed, s", completed)


def _waking(layover, count):
    """Real turns go to sleep. Their moments are then moved into one second, since parking them takes a while."""

    def wait_for(query, expected):
        give_up = time.monotonic() + PATIENCE_SECONDS
        while layover.rows(query) != [(expected,)]:
            assert time.monotonic() < give_up, layover.site.log
            time.sleep(0.5)

    sender, awake = layover.sender(), """SELECT count(*) FROM sessions_app_turn WHERE output = '"Awake."'"""
    ((before,),) = layover.rows(awake)
    for _ in range(count):
        sender.prompt(prompt_for("nap")[0], agent="sleeper")
    wait_for(f"SELECT count(*) FROM sessions_app_call WHERE {OPEN_TIMERS}", count)
    wait_for("SELECT count(*) FROM sessions_app_session WHERE due_at IS NOT NULL", 0)
    ids, began = [key for (key,) in layover.rows(IN_THE_SAME_SECOND)], time.monotonic() + 3
    wait_for(awake, before + count)
    ((settled, soonest, last),) = layover.rows(LATENESS, ids)
    assert settled == count and soonest >= 0, f"{settled} were settled, the soonest {soonest} s after its time."
    return Round(float(last)), Round(time.monotonic() - began)
