"""A deployment on PostgreSQL and Redis, and the harm that can be done to it."""

import glob
import shutil
import signal
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random
from types import SimpleNamespace

import psutil
import psycopg
import redis as redis_client

from sdk_bridge.testing import Fail, ScriptedModel
from tests.support.deployment import descendants, kill
from tests.support.waiting import eventually

from .files import BUSY, SlowCoder
from .people import PATIENCE_SECONDS, Hanger

POOLS = [("threads", 256), ("threads", 256), ("prefork", 2)]
WITH_MOUNT = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount --bind "$0" "$1" && shift && exec "$@"']
LEASED = "SELECT count(*) FROM sessions_app_session WHERE lease_until > now()"
DECLARING = "SELECT count(*) FROM sessions_app_worker WHERE agents ? %s"
LOCK_A_SESSION = """
    SELECT FROM sessions_app_session WHERE id IN (SELECT session_id FROM sessions_app_turn WHERE ended_at IS NULL)
    ORDER BY random() LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
"""
STOP_SECONDS = 30  # what the manual's systemd unit allows
BACKLOG = """
    SELECT (SELECT count(*) FROM sessions_app_session WHERE due_at IS NOT NULL OR lease_until <= %(by)s)
         + (SELECT count(*) FROM sessions_app_call WHERE due_at IS NOT NULL AND started_at IS NULL
                                                      OR lease_until <= %(by)s)
"""
UNWATCHED = "SELECT count(*) FROM sessions_app_watchedserver WHERE lease_until IS NULL OR lease_until <= %(by)s"
OPEN_CALLS = """
    SELECT concat_ws(' ', now(), row_to_json(c), row_to_json(d), row_to_json(o), row_to_json(s))
    FROM sessions_app_session s
    LEFT JOIN sessions_app_call c ON c.session_id = s.id AND c.handed_over_at IS NULL
    LEFT JOIN sessions_app_delegation d ON d.call_id = c.id
    LEFT JOIN sessions_app_outboundcallback o ON o.call_id = c.id::text
    WHERE s.id::text = %s OR s.remote_id = %s
"""


class UnreliableModel(ScriptedModel):
    trouble = None  # the answer to every request, while there is one

    def refusal(self, request):
        return self.trouble or super().refusal(request)


class Cluster:
    def __init__(self, site, postgres, redis, watched, owners_model, random, lease_seconds):
        self.watched, self.owners_model, self.watched_is_up = watched, owners_model, threading.Lock()
        self.site, self.postgres, self.redis, self.random = site, postgres, redis, random
        self.lease_seconds = lease_seconds
        self.web = site.serve("--no-worker")
        self.workers = [self._worker(index) for index in range(len(POOLS))]
        self.frozen, self.dead_leases_end = None, None
        self.newest = SimpleNamespace(agent="worker", tool="refund")  # that people may use
        self.extras = []  # the futures of the people that faults bring in
        self.seconds_to_stop, self.wipes_under_commands = [], 0
        self._lasting = {}  # faults that go on beside the next ones, by name
        self.faults = [
            self.kill_a_worker,
            self.kill_a_runtime,
            self.kill_the_web_server,
            self.freeze_a_worker,
            self.empty_redis,
            self.restart_redis,
            self.restart_postgres,
            self.wipe_state_folders,
            self.wipe_a_workers_folders,
            self.stop_a_worker,
            self.deploy_an_agent_and_a_tool,
            self.take_the_provider_down,
            self.limit_the_providers_rate,
            self.hang_eight_handlers,
            self.lock_a_session,
            self.exhaust_the_connections,
            self.restart_the_watched_server,
        ]

    def kill_a_worker(self):
        kill(self.workers[index := self._any_worker()])
        self.workers[index] = self._worker(index)

    def stop_a_worker(self):
        self._restart(self._any_worker())

    def deploy_an_agent_and_a_tool(self):
        """In the worst order: the web server first, and then one worker at a time."""
        self._wait_for("freeze")
        number = int(self.site.environment.get("DEPLOYS", 0)) + 1
        self.site.environment["DEPLOYS"] = str(number)
        self.kill_the_web_server()
        self.newest.agent = f"agent_{number}"
        for index in range(len(POOLS)):
            self._restart(index)
            eventually(lambda: self._count(DECLARING, [self.newest.agent]), what="a worker with the new code")
            self.newest.tool = f"tool_{number}"

    def kill_every_worker_at_work(self):
        eventually(lambda: self._count(LEASED), what="a worker to be at work")
        for worker in self.workers:
            kill(worker)
        self.dead_leases_end = datetime.now(UTC) + timedelta(seconds=self.lease_seconds)
        self.workers = [self._worker(index) for index in range(len(POOLS))]

    def kill_a_runtime(self):
        with suppress(psutil.NoSuchProcess):
            self.random.choice(eventually(self._runtimes, what="a runtime to kill")).kill()

    def kill_the_web_server(self):
        self._wait_for("connections")  # it migrates when it starts
        kill(self.web)
        self.web = self.site.serve("--no-worker")

    def freeze_a_worker(self):
        """Its runtime is not frozen."""
        with self._past_a_lease("freeze") as undo:
            self.frozen = self.random.choice(self.workers[:2])
            self.frozen.send_signal(signal.SIGSTOP)
            undo.callback(setattr, self, "frozen", None)
            undo.callback(self.frozen.send_signal, signal.SIGCONT)

    def take_the_provider_down(self):
        self._ail_the_provider(Fail(503))

    def limit_the_providers_rate(self):
        self._ail_the_provider(Fail(429, retry_after=2))

    def hang_eight_handlers(self):
        self._bring_in(Hanger, 8)

    def lock_a_session(self):
        """As a host's long transaction does."""
        self._wait_for("connections")
        with self._past_a_lease("lock") as undo:
            connection = psycopg.connect(self.postgres.url())
            undo.callback(connection.close)
            connection.execute(LOCK_A_SESSION)

    def exhaust_the_connections(self):
        with self._past_a_lease("connections") as undo:
            undo.enter_context(self.postgres.exhausted())

    def empty_redis(self):
        with redis_client.Redis.from_url(self.redis.url) as broker:
            broker.flushall()

    def restart_redis(self):
        self.redis.stop()
        time.sleep(self.random.uniform(0, 2))
        self.redis.start()

    def restart_postgres(self):
        self._wait_for("connections")  # or nothing could tell that it is up
        self.postgres.stop()
        self.postgres.start()

    def restart_the_watched_server(self):
        with self.watched_is_up:
            self.watched.stop()
            time.sleep(self.random.uniform(0, 2))
            self.watched.start()

    def wipe_state_folders(self):
        pattern = self.random.choice(["layover-runtime-*", "layover-runtime-*/.copilot/session-state"])
        for folder in (self.site.folder / "tmp").glob(pattern):
            shutil.rmtree(folder, ignore_errors=True)

    def wipe_a_workers_folders(self):
        """Take away a worker's WORKSPACES and its checkouts at once, while a command is half done in one of them."""
        earlier = self._busy_files()  # of commands that were cut short, among others
        self._bring_in(SlowCoder, 3)
        busy = eventually(lambda: self._busy_files() - earlier, PATIENCE_SECONDS, "a command").pop()
        lost = (disk := busy.parents[2]).rename(self.site.folder / f"lost-{uuid.uuid4().hex}")
        self.wipes_under_commands += (lost / busy.relative_to(disk)).exists()

    def wait_for_lasting_faults(self):
        for name in self._lasting:
            self._wait_for(name)

    def backlog(self):
        """Due sessions, unstarted calls, expired leases, and the dead workers' leases, expired yet or not."""
        by = {"by": max(self.dead_leases_end, datetime.now(UTC))}
        return self._count(BACKLOG, by) + self._count(UNWATCHED, by)

    def work(self):
        """The backlog, and what live workers are busy with."""
        return self._count(BACKLOG, {"by": "infinity"})

    def why_open(self, session):
        """For the report on a turn that has not ended. `session` is its id, or its remote id."""
        with suppress(psycopg.OperationalError), psycopg.connect(self.postgres.url()) as connection:
            return "\n".join(
                [f"{session} was left with:", *(row for (row,) in connection.execute(OPEN_CALLS, [session] * 2))]
            )
        return f"{session} was left while the database was down."

    def dead_processes(self):
        """Those that no fault killed."""
        return sum(process.poll() is not None for process in (self.web, *self.workers))

    def _worker(self, index):
        """Start a worker, with the disk of the one that it replaces.

        Each mounts its disk at the same path, as machines with one configuration do. The model reads that path.
        """
        for folder in (paths := [self.site.folder / "machines" / str(index), self.site.folder / "disks"]):
            folder.mkdir(parents=True, exist_ok=True)
        return self.site.worker(*POOLS[index], through=[*WITH_MOUNT, *paths], **self.site.disk("local"))

    def _busy_files(self):
        pattern = f"{self.site.folder}/machines/*/local/*/*/{BUSY}*"
        return set(map(Path, glob.glob(pattern)))  # noqa: PTH207 (`Path.glob` fails on a folder that goes meanwhile)

    def _bring_in(self, kind, count):
        threads = ThreadPoolExecutor(count)
        self.extras += [threads.submit(kind(self, Random(self.random.random())).play, 1) for _ in range(count)]
        threads.shutdown(wait=False)

    def _any_worker(self):
        return self.random.choice([n for n, worker in enumerate(self.workers) if worker is not self.frozen])

    def _restart(self, index):
        """With SIGTERM, and as a supervisor would, with SIGKILL if that takes too long."""
        worker, began = self.workers[index], time.monotonic()
        worker.terminate()
        with suppress(subprocess.TimeoutExpired):
            worker.wait(STOP_SECONDS)
        self.seconds_to_stop.append(time.monotonic() - began)
        kill(worker)
        self.workers[index] = self._worker(index)

    def _ail_the_provider(self, trouble):
        with self._for_a_while("provider", self.lease_seconds / 2) as undo:
            self.site.model.trouble = trouble
            undo.callback(setattr, self.site.model, "trouble", None)

    def _past_a_lease(self, name):
        return self._for_a_while(name, self.lease_seconds * 1.25)

    @contextmanager
    def _for_a_while(self, name, seconds):
        """What the block puts on the stack is undone later, while other faults go on."""
        self._wait_for(name)
        yield (undo := ExitStack())
        self._lasting[name] = threading.Timer(seconds, undo.close)
        self._lasting[name].start()

    def _wait_for(self, name):
        if name in self._lasting:
            self._lasting[name].join()

    def _count(self, query, values=None):
        with psycopg.connect(self.postgres.url()) as connection:
            return connection.execute(query, values).fetchone()[0]

    def _runtimes(self):
        found = []
        for child in (child for worker in self.workers for child in descendants(worker)):
            with suppress(psutil.NoSuchProcess):
                found += [child] * ("--headless" in child.cmdline())
        return found
