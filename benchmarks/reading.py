"""Reading a very long session, beside the same session when it was a tenth as long."""

import time
from functools import partial

from .measure import alternate, latency
from .model import prompt_for
from .rig import rig
from .table import at_most, row

REQUESTS = 3  # for each round
CHAT = {"threadId": "long", "runId": "run", "state": {}, "tools": [], "context": [], "forwardedProps": {}}


def long_beside_short(sizes):
    lengths = sizes.history // 2, sizes.history * 5
    with rig() as layover:
        layover.add_worker()
        layover.site.log_in()
        _chat(layover, [{"id": "first", "role": "user", "content": prompt_for("lookup")[0]}])
        [(session,)] = layover.rows("SELECT id::text FROM sessions_app_session")
        readers = {
            "The session over REST": lambda: layover.site.api.get(f"sessions/{session}"),
            "A chat's snapshot": lambda: _chat(layover, []),
            "The session's page": lambda: layover.site.http.get(f"/admin/sessions_app/session/{session}/change/"),
        }
        results = []
        for more in (lengths[0] - 1, lengths[1] - lengths[0]):
            last = layover.add_turns(more, session)
            results.append(
                alternate(sizes.rounds, *(partial(_round, layover, read, last) for read in readers.values()))
            )
    for name, short, long in zip(readers, *results, strict=True):
        yield row(f"{name} at {lengths[1]:,} turns, ms", long, f"at {lengths[0]}", short, at_most(10))


def _chat(layover, messages):
    return layover.site.api.post(f"{layover.site.url}/agents/bench/ag-ui", json=CHAT | {"messages": messages})


def _round(layover, read, last_answer):
    def timed(_):
        began = time.monotonic()
        response = read()
        seconds = time.monotonic() - began
        assert last_answer in response.text, response.text[:500]
        return seconds

    return latency(timed, range(REQUESTS), layover.pids)
