"""Callbacks committed and acknowledged. No worker runs, for any contestant."""

import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import psycopg
from dbos import DBOSClient

from tests.support import bulk
from tests.support.deployment import envelope
from tests.support.network import free_port, is_listening
from tests.support.waiting import eventually

from .measure import alternate, rate
from .rig import Sender, rig
from .table import at_least, row

SENDERS = 16


def beside_peers(sizes):
    total = sizes.callbacks * (sizes.rounds + 1)
    with rig() as layover:
        bulk.fill(layover.database, total, finished_turns=False)
        waits = layover.rows("SELECT token, id::text FROM sessions_app_call")
        textbook, dbos = Peer(layover, "textbook.urls"), Peer(layover, "with_dbos")
        with textbook.connect() as database:
            tokens = [token for token, _ in waits]
            database.execute("INSERT INTO textbook_wait (token) SELECT unnest(%s::text[])", [tokens])
            database.execute("ANALYZE")
        _enqueue_workflows(dbos.url, tokens)

        servers = [layover.postgres.process.pid, layover.redis.process.pid]
        contestants = [(layover.site.port, layover.web), (textbook.port, textbook.web), (dbos.port, dbos.web)]
        ours, plain, durable = alternate(
            sizes.rounds,
            *(callback_rounds(port, [web.pid, *servers], waits, sizes.callbacks) for port, web in contestants),
        )

        assert layover.rows("SELECT count(*) FROM sessions_app_terminalevent") == [(total,)]
        assert layover.rows("SELECT count(*) FROM sessions_app_session WHERE due_at IS NOT NULL") == [(total,)]
        assert textbook.count("textbook_outcome") == dbos.count("dbos.notifications") == total
    work = f"Callbacks a second, {SENDERS} senders"
    yield row(work, ours, "textbook DRF and Celery", plain, at_least(3))
    yield row(work, ours, "DBOS `send`", durable, at_least(1))


def _enqueue_workflows(url, ids):
    """On a queue that nobody serves, so that a message wakes no thread."""
    client = DBOSClient(system_database_url=url)
    for each in ids:
        client.enqueue({"queue_name": "unserved", "workflow_name": "wait", "workflow_id": each})
    client.destroy()


def callback_rounds(port, pids, waits, size):
    left = list(waits)

    def send(share):
        sender = Sender(port)
        for token, call_id in share:
            assert sender.post(f"/eve/v1/callback/{token}", envelope(call_id, output=uuid.uuid4().hex), 202)["ok"]

    def one_round():
        batch = [left.pop() for _ in range(size)]
        with ThreadPoolExecutor(SENDERS) as pool, rate(size, pids) as result:
            list(pool.map(send, [batch[index::SENDERS] for index in range(SENDERS)]))
        return result

    return one_round


class Peer:
    """A Django project of its own, with a database on Layover's server."""

    def __init__(self, layover, urls):
        self.url, self.port = layover.postgres.new_database().replace("postgres:", "postgresql:"), free_port()
        self.web = layover.site.spawn(
            *(sys.executable, "-m", "benchmarks.peers.serve", str(self.port)),
            DJANGO_SETTINGS_MODULE="benchmarks.peers.settings",
            PEER_URLS=f"benchmarks.peers.{urls}",
            DATABASE_URL=self.url,
        )
        eventually(lambda: is_listening(self.port) or self.web.poll() is not None, what=urls)
        assert self.web.poll() is None, layover.site.log

    def connect(self):
        return psycopg.connect(self.url, autocommit=True)

    def count(self, table):
        with self.connect() as database:
            return database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
