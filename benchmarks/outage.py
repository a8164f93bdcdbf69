"""A healthy agent's turns, while another agent's provider answers every request with a 429."""

import time
from functools import partial
from statistics import mean

from tests.support.waiting import eventually

from .measure import Round, alternate
from .model import PATIENCE_SECONDS, prompt_for
from .rig import WORKER_THREADS, rig
from .table import at_most, row

WAITING = "SELECT count(*) FROM sessions_app_session WHERE outage_since IS NOT NULL"


def healthy_beside_limited(sizes):
    with rig() as layover:
        layover.add_worker()
        recoveries = []
        usual_round = partial(_healthy_round, layover, sizes.turns)
        limited, usual = alternate(sizes.long_rounds, partial(_limited_round, layover, sizes, recoveries), usual_round)
    work = f"A healthy turn while {sizes.limited} are rate-limited, {WORKER_THREADS} threads, mean ms"
    yield row(work, limited, "none limited", usual, at_most(2))
    yield row(f"From the limit's end until all {sizes.limited} have completed, s", recoveries[1:])


def _healthy_round(layover, turns):
    """The mean, since a median would hide a few turns that were held up for long."""
    seconds = []
    for _ in range(turns):
        began = time.monotonic()
        layover.look_up()
        seconds.append(time.monotonic() - began)
    return Round(1000 * mean(seconds))


def _limited_round(layover, sizes, recoveries):
    """It is timed from the moment at which all are waiting, when they still try again most often."""
    layover.model.rate_limited.add("limited")
    sender, prompts = layover.sender(), [prompt_for("lookup") for _ in range(sizes.limited)]
    keys = {sender.prompt(prompt, agent="limited"): key for prompt, key in prompts}
    eventually(lambda: layover.rows(WAITING) == [(sizes.limited,)], PATIENCE_SECONDS, "every turn to be limited")
    healthy = _healthy_round(layover, sizes.turns)
    assert layover.rows(WAITING) == [(sizes.limited,)]
    layover.model.rate_limited.clear()
    lifted_at = time.monotonic()
    for session, key in keys.items():
        layover.check_answer(session, f"found {key}")
    recoveries.append(Round(time.monotonic() - lifted_at))
    return healthy
