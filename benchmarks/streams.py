"""Text on its way from a model to a client, and what open streams cost a web process."""

import http.client
import json
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from statistics import quantiles

import psutil

from tests.support import bulk
from tests.support.deployment import TOKEN
from tests.support.models import chunk, raw_provider

from .intake import callback_rounds
from .measure import Round, alternate
from .rig import rig
from .table import at_least, row, under

TURNS = 20
PIECES_A_SECOND = 20  # for each turn
THINKING_SECONDS = 2  # before the model's first word
SETTLE_SECONDS = 5  # for the reads that new streams begin with


def delay_and_cost(sizes):
    yield from _delay(sizes)
    yield from _cost(sizes)


def _open(port, turn_id):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    headers = {"Authorization": f"Bearer {TOKEN}", "Connection": "close"}
    connection.request("GET", f"/api/v1/turns/{turn_id}/stream", headers=headers)
    response = connection.getresponse()
    assert response.status == 200
    return response


def _delay(sizes):
    """Each piece of text is the moment at which it left the model."""
    pieces = int(sizes.idle_seconds * PIECES_A_SECOND)

    def reply(handler):
        handler.begin()
        time.sleep(float(provider.bodies[-1]["messages"][-1]["content"].split("Think ")[1].split()[0]))
        for _ in range(pieces):
            time.sleep(1 / PIECES_A_SECOND)
            handler.write(chunk(content=f"{time.monotonic():.4f} "))
        handler.write(chunk("stop"))

    def one_turn(thinking):
        session, delays, text = layover.sender().prompt(f"Think {thinking} s."), [], ""
        [(turn_id,)] = layover.rows("SELECT id FROM sessions_app_turn WHERE session_id = %s", session)
        with _open(layover.site.port, turn_id) as response:
            for event in (json.loads(line[6:]) for line in response if line.startswith(b"data: ")):
                if event["type"] == "TEXT_MESSAGE_CONTENT" and not event["messageId"].endswith("prompt"):
                    delays += [time.monotonic() - float(each) for each in event["delta"].split()]
                    text += event["delta"]
        assert (len(delays), text.strip()) == (pieces, event["result"].strip())
        return delays

    def one_round(thinking):
        with ThreadPoolExecutor(TURNS) as pool:
            delays = [delay for each in pool.map(one_turn, [thinking] * TURNS) for delay in each]
        return Round(1000 * quantiles(delays, n=20)[-1])

    with rig() as layover, raw_provider(reply) as provider:
        layover.site.environment["MODEL_URL"] = provider.url
        layover.add_worker(threads=32)
        usual, burst = alternate(sizes.long_rounds, lambda: one_round(THINKING_SECONDS), lambda: one_round(0))
    yield row(f"From the model to the client at p95, {TURNS} turns streaming, ms", usual, target=under(100))
    yield row("The same with a model that begins while the turns and streams are starting", burst, target=under(100))


def _cost(sizes):
    """Each stream follows a parked turn of its own, which no callback is for."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    total = 2 * sizes.callbacks * (sizes.rounds + 1)
    with rig() as layover:
        bulk.fill(layover.database, total + sizes.streams, finished_turns=False)
        calls = layover.rows("SELECT token, id::text, turn_id FROM sessions_app_call")
        turn_ids = [turn_id for _, _, turn_id in calls[total:]]
        callbacks = callback_rounds(
            layover.site.port, layover.pids, [each[:2] for each in calls[:total]], sizes.callbacks
        )
        web, costs = psutil.Process(layover.web.pid), []

        def beside_streams():
            before = web.memory_info().rss
            with _streams(layover.site.port, turn_ids):
                costs.append(Round((web.memory_info().rss - before) / 1000 / len(turn_ids)))
                return callbacks()

        _open(layover.site.port, turn_ids[0]).close()  # which loads the code
        without, beside = alternate(sizes.rounds, callbacks, beside_streams)
    # Later rounds use the first one's memory again.
    yield row(f"Memory for each of {sizes.streams:,} open streams, kB", costs[:1], target=under(100))
    yield row(f"Callbacks a second beside {sizes.streams:,} streams", beside, "none", without, at_least(0.9))


@contextmanager
def _streams(port, turn_ids):
    with ExitStack() as stack:
        for response in [stack.enter_context(closing(_open(port, each))) for each in turn_ids]:
            assert any(b"layover.waiting" in line for line in response)
        time.sleep(SETTLE_SECONDS)
        yield
    time.sleep(1)
