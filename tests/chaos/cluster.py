"""A deployment on PostgreSQL and Redis, and the harm that can be done to it."""

import shutil
import signal
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import psutil
import psycopg
import redis as redis_client

from tests.support.deployment import descendants, kill
from tests.support.waiting import eventually

POOLS = [("threads", 12), ("threads", 12), ("prefork", 2)]
LEASED = "SELECT count(*) FROM sessions_app_session WHERE lease_until > now()"
BACKLOG = """
    SELECT (SELECT count(*) FROM sessions_app_session WHERE due_at IS NOT NULL OR lease_until <= %(by)s)
         + (SELECT count(*) FROM sessions_app_call WHERE due_at IS NOT NULL AND started_at IS NULL
                                                      OR lease_until <= %(by)s)
"""


class Cluster:
    def __init__(self, site, postgres, redis, random, lease_seconds):
        self.site, self.postgres, self.redis, self.random = site, postgres, redis, random
        self.lease_seconds = lease_seconds
        self.web = site.serve("--no-worker")
        self.workers = [site.worker(*pool) for pool in POOLS]
        self.frozen, self.thaw, self.dead_leases_end = None, None, None
        self.faults = [
            self.kill_a_worker,
            self.kill_a_runtime,
            self.kill_the_web_server,
            self.freeze_a_worker,
            self.empty_redis,
            self.restart_redis,
            self.restart_postgres,
            self.wipe_state_folders,
        ]

    def kill_a_worker(self):
        index = self.random.choice([n for n, worker in enumerate(self.workers) if worker is not self.frozen])
        kill(self.workers[index])
        self.workers[index] = self.site.worker(*POOLS[index])

    def kill_every_worker_at_work(self):
        eventually(lambda: self._count(LEASED), what="a worker to be at work")
        for worker in self.workers:
            kill(worker)
        self.dead_leases_end = datetime.now(UTC) + timedelta(seconds=self.lease_seconds)
        self.workers = [self.site.worker(*pool) for pool in POOLS]

    def kill_a_runtime(self):
        with suppress(psutil.NoSuchProcess):
            self.random.choice(eventually(self._runtimes, what="a runtime to kill")).kill()

    def kill_the_web_server(self):
        kill(self.web)
        self.web = self.site.serve("--no-worker")

    def freeze_a_worker(self):
        """Past its lease, while other faults go on. Its runtime is not frozen."""
        self.wait_for_thaw()
        self.frozen = worker = self.random.choice(self.workers[:2])
        worker.send_signal(signal.SIGSTOP)

        def thaw():
            worker.send_signal(signal.SIGCONT)
            self.frozen = None

        self.thaw = threading.Timer(self.lease_seconds * 1.25, thaw)
        self.thaw.start()

    def empty_redis(self):
        with redis_client.Redis.from_url(self.redis.url) as broker:
            broker.flushall()

    def restart_redis(self):
        self.redis.stop()
        time.sleep(self.random.uniform(0, 2))
        self.redis.start()

    def restart_postgres(self):
        self.postgres.stop()
        self.postgres.start()

    def wipe_state_folders(self):
        pattern = self.random.choice(["layover-runtime-*", "layover-runtime-*/.copilot/session-state"])
        for folder in (self.site.folder / "tmp").glob(pattern):
            shutil.rmtree(folder, ignore_errors=True)

    def wait_for_thaw(self):
        if self.thaw:
            self.thaw.join()

    def backlog(self):
        """Due sessions, unstarted calls, expired leases, and the dead workers' leases, expired yet or not."""
        return self._count(BACKLOG, {"by": max(self.dead_leases_end, datetime.now(UTC))})

    def work(self):
        """The backlog, and what live workers are busy with."""
        return self._count(BACKLOG, {"by": "infinity"})

    def dead_processes(self):
        """Those that no fault killed."""
        return sum(process.poll() is not None for process in (self.web, *self.workers))

    def _count(self, query, values=None):
        with psycopg.connect(self.postgres.url()) as connection:
            return connection.execute(query, values).fetchone()[0]

    def _runtimes(self):
        found = []
        for child in (child for worker in self.workers for child in descendants(worker)):
            with suppress(psutil.NoSuchProcess):
                found += [child] * ("--headless" in child.cmdline())
        return found
