"""Other sessions' requests, while a long transaction holds one session and 32 requests have been sent to it."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from statistics import median

import psycopg

from tests.support import bulk
from tests.support.deployment import envelope
from tests.support.network import free_port, is_listening
from tests.support.waiting import eventually

from .measure import Round, alternate
from .rig import Sender, rig
from .table import at_most, row

WAITING = 32
WSGI_THREADS = 4
SETTLING_SECONDS = 1  # for the 32 to arrive
PAUSE_SECONDS = 0.02  # between two timed requests, so that a round spans many of the waiting ones' attempts


def others_beside_a_locked_session(sizes):
    with rig() as layover:
        bulk.fill(layover.database, 4 * (sizes.rounds + 1) * (sizes.beside_a_lock + 1), finished_turns=False)
        waits = layover.rows("SELECT token, id::text, session_id::text FROM sessions_app_call")
        servers = {"standalone": layover.site.port, f"waitress with {WSGI_THREADS} threads": _waitress(layover)}
        for name, port in servers.items():
            one_round = partial(_round, layover, port, waits, sizes.beside_a_lock)
            locked, usual = alternate(sizes.rounds, partial(one_round, _locked), partial(one_round, _free))
            for index, what in enumerate(["A callback", "`/healthz`"]):
                ours, theirs = ([each[index] for each in rounds] for rounds in (locked, usual))
                yield row(f"{what} beside a locked session, {name}, ms", ours, "no lock", theirs, at_most(2))


def _waitress(layover):
    port = free_port()
    flags = f"--threads={WSGI_THREADS}", f"--listen=127.0.0.1:{port}"
    layover.site.spawn(sys.executable, "-m", "waitress", *flags, "sessions_app.site.wsgi:application")
    eventually(lambda: is_listening(port), what="waitress")
    return port


def _round(layover, port, waits, size, setting):
    def callback(wait):
        answer = sender.post(f"/eve/v1/callback/{wait[0]}", envelope(wait[1], output="built"), 202)
        assert answer["verdict"] == "accepted"

    sender, others = Sender(port), [waits.pop() for _ in range(size)]
    with setting(layover, port, *waits.pop()):
        time.sleep(SETTLING_SECONDS)
        works = callback, lambda _: sender.get("/healthz")
        return [Round(1000 * median(_timed(work, each) for each in others)) for work in works]


def _timed(work, subject):
    time.sleep(PAUSE_SECONDS)
    began = time.monotonic()
    work(subject)
    return time.monotonic() - began


def _free(*arguments):
    return nullcontext()


@contextmanager
def _locked(layover, port, token, call, session):
    """The session's result must not be lost, whether it waited or was queued."""
    kinds = [
        (f"/eve/v1/callback/{token}", envelope(call, output="built"), {202}),
        (f"/eve/v1/callback/{token}/events", envelope(call, "working", "step.started"), {202, 503}),
        (f"/eve/v1/callback/{token}", {}, {400, 503}),
        (f"/api/v1/sessions/{session}/turns", {"prompt": "More."}, {201, 503}),
    ] * (WAITING // 4)
    with ThreadPoolExecutor(WAITING) as senders:
        with psycopg.connect(layover.postgres.url()) as holder:
            holder.execute("UPDATE sessions_app_session SET fence = fence WHERE id = %s", [session])
            address = f"http://127.0.0.1:{port}"
            sent = [senders.submit(layover.site.api.post, address + path, json=body) for path, body, _ in kinds]
            yield
            assert not all(each.done() for each in sent), "The round outlasted the wait for the lock."
        for answer, (_, _, statuses) in zip(sent, kinds, strict=True):
            assert answer.result().status_code in statuses, answer.result().text
    assert layover.rows(
        "SELECT 1 FROM sessions_app_terminalevent WHERE call_id = %s "
        "UNION SELECT 1 FROM sessions_app_queuedresult WHERE call_id = %s",
        call,
        call,
    )
