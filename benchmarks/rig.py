"""One Layover on servers of its own, with PostgreSQL's default durability."""

import http.client
import json
import tempfile
import time
import zlib
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg

from tests.support.deployment import TOKEN, Deployment, envelope
from tests.support.servers import Postgres, Redis

from .model import PATIENCE_SECONDS, Model, prompt_for

WORKER_THREADS = 256  # the default
MAX_LOADED = 32  # a worker's


@dataclass(frozen=True)
class Parked:
    session: str
    call: str
    token: str
    key: str


class Sender:
    """A keep-alive connection that costs little, since it shares the machine with what it measures."""

    def __init__(self, port):
        self._connection = http.client.HTTPConnection("127.0.0.1", port)

    def post(self, path, body, status, **headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self._connection.request("POST", path, data, {"Content-Type": "application/json", **headers})
        response = self._connection.getresponse()
        answer = response.read()
        assert response.status == status, answer
        return json.loads(answer)

    def get(self, path):
        self._connection.request("GET", path)
        response = self._connection.getresponse()
        answer = response.read()
        assert response.status == 200, answer

    def prompt(self, prompt, session=None, agent="bench", **metadata):
        """Returns the session's id."""
        path = f"/api/v1/sessions/{session}/turns" if session else "/api/v1/sessions"
        body = {"prompt": prompt} if session else {"agent": agent, "prompt": prompt, "metadata": metadata}
        made = self.post(path, body, 201, Authorization=f"Bearer {TOKEN}")
        return session or made["id"]


class Rig:
    def __init__(self, stack, model):
        self.model = model
        self.postgres, self.redis = stack.enter_context(Postgres()), stack.enter_context(Redis())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="layover-bench-")))
        servers = {"DATABASE_URL": self.postgres.url(), "REDIS_URL": self.redis.url}
        self.site = stack.enter_context(Deployment(folder, model, LAYOVER_AGENTS="benchmarks.agents", **servers))
        self.database = stack.enter_context(psycopg.connect(self.postgres.url(), autocommit=True))
        self.web = self.site.serve("--no-worker")
        self.workers = []

    @property
    def pids(self):
        return [each.pid for each in (self.postgres.process, self.redis.process, self.web, *self.workers)]

    def add_worker(self, threads=WORKER_THREADS, **environment):
        self.workers.append(self.site.worker("threads", threads, **environment))

    def sender(self):
        return Sender(self.site.port)

    def rows(self, query, *parameters):
        return self.database.execute(query, parameters).fetchall()

    def look_up(self):
        """Run a whole turn with one tool call. Returns the session's id."""
        prompt, key = prompt_for("lookup")
        session = self.sender().prompt(prompt)
        self.model.heard_at(key)
        time.sleep(self.model.seconds)
        self.check_answer(session, f"found {key}")
        return session

    def add_turns(self, count, session):
        """Run so many turns, each with one tool call. Returns the last answer."""
        answer = None
        for _ in range(count):
            prompt, key = prompt_for("lookup")
            self.sender().prompt(prompt, session)
            self.model.heard_at(key)
            self.check_answer(session, answer := f"found {key}")
        return answer

    def follow(self, plan, agent="coder", folder="", session=None):
        """Run a whole turn that takes the model's plan. Returns the session's id."""
        session = self.sender().prompt("Go on.", session, agent, folder=str(folder))
        assert plan.is_done.wait(PATIENCE_SECONDS), self.site.log
        self.check_answer(session, "Done.")
        return session

    def park(self, session=None):
        """Run a turn up to its wait for a build."""
        prompt, key = prompt_for("build")
        session = self.sender().prompt(prompt, session)
        waiting = "SELECT id::text, token FROM sessions_app_call WHERE session_id = %s AND state = 'pending' "
        return Parked(session, *self._first(f"{waiting} AND started_at IS NOT NULL", session), key)

    def unload_everything(self):
        """Park so many other sessions that the worker lets go of the earlier ones."""
        for _ in range(MAX_LOADED + 1):
            self.park()

    def resume(self, parked):
        """Seconds from posting the callback to the model's next request. It also waits for the turn's end."""
        sender, body = self.sender(), envelope(parked.call, output=f"built {parked.key}")
        began = time.monotonic()
        sender.post(f"/eve/v1/callback/{parked.token}", body, 202)
        heard_at = self.model.heard_at(parked.key)
        self.check_answer(parked.session, f"built {parked.key}")
        return heard_at - began

    def check_answer(self, session, expected):
        latest = "SELECT * FROM sessions_app_turn WHERE session_id = %s ORDER BY number DESC LIMIT 1"
        found = self._first(f"SELECT state, output FROM ({latest}) turn WHERE ended_at IS NOT NULL", session)
        assert found == ("completed", json.dumps(expected)), found

    def journal(self, session):
        pieces = self.rows("SELECT piece FROM sessions_app_checkpoint WHERE session_id = %s ORDER BY fence", session)
        return b"".join(zlib.decompress(piece) for (piece,) in pieces)

    def restores(self, session):
        """How often a runtime has loaded the session from its journal."""
        return self.journal(session).count(b'"type":"session.resume"')

    def _first(self, query, *parameters):
        """It asks less often as time passes, so that a hundred who wait do not take the machine."""
        began = time.monotonic()
        while (waited := time.monotonic() - began) < PATIENCE_SECONDS:
            time.sleep(min(0.01 + waited / 4, 0.1))
            if found := self.rows(query, *parameters):
                return found[0]
        raise TimeoutError(f"{query} found nothing.\n{self.site.log}")


@contextmanager
def rig(model_seconds=0):
    with ExitStack() as stack:
        yield Rig(stack, stack.enter_context(Model(model_seconds)))
