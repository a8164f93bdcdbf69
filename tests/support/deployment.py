"""A standalone Layover in processes of its own, driven from outside as a user would."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from sdk_bridge.testing import call

from . import migrated
from .network import free_port
from .waiting import eventually

ROOT = Path(__file__).parents[2]
LAYOVER = [sys.executable, str(ROOT / "manage.py")]
TOKEN = "a-token-that-every-test-deployment-takes"
API_KEY = "sk-deployed-secret-key"
POLL_SECONDS = 0.1  # asking more often takes the processor from the work that is waited for
CREATE_USER = f"""
from django.contrib.auth.models import User
from rest_framework.authtoken.models import Token
Token.objects.create(user=User.objects.create_superuser("ops", password="ops"), key="{TOKEN}")
"""


class Deployment:
    """Its agents are in `deployed_agents.py`. Their handlers note each start in a file.

    code: the checkout of Layover to run.
    migration: where Layover's own migrations stop, until `serve` applies the rest.
    from_copy: load the database from a copy, and do not migrate it afresh.
    """

    def __init__(self, folder, model, *, code=ROOT, port=None, migration=None, from_copy=True, **environment):
        folder.mkdir(exist_ok=True)
        self.folder, self.model, self.port = folder, model, port or free_port()
        self.command = [sys.executable, str(code / "manage.py")]
        self.url = f"http://127.0.0.1:{self.port}"
        self.processes = []
        self.environment = {
            **{name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"},
            "PYTHONPATH": str(code),
            "PYTHONWARNINGS": "ignore:You're running the worker with superuser",
            "LAYOVER_HOME": str(folder / "home"),
            "LAYOVER_WORKSPACES": str(folder / "workspaces"),
            "LAYOVER_AGENTS": "tests.support.deployed_agents",
            "LAYOVER_PUBLIC_URL": self.url,
            "PEER_URL": self.url,
            "API_KEY": API_KEY,
            "API_TOKEN": TOKEN,
            "MODEL_URL": model.url,
            "STARTS_FILE": str(folder / "starts"),
            **{name: str(value) for name, value in environment.items()},
        }
        (folder / "starts").touch()
        if from_copy and code == ROOT:
            database = environment.get("DATABASE_URL") or folder / "home/layover.sqlite3"
            migrated.fill(database, f"site-{migration or 'latest'}", lambda: self._prepare_database(migration))
        else:
            self._prepare_database(migration)
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=30)
        self.api = httpx.Client(
            base_url=f"{self.url}/api/v1/",
            headers={"Authorization": f"Bearer {TOKEN}"},
            trust_env=False,
            timeout=30,
        )

    def _prepare_database(self, migration=None):
        for target in [("auth",), ("authtoken",), ("sessions_app", migration)] if migration else [()]:
            self.manage("migrate", *target)
        self.manage("shell", "-c", CREATE_USER)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self.processes:
            kill(process)
        self.http.close()
        self.api.close()

    def run(self, *command, **environment):
        return subprocess.run(
            command, env=self.environment | environment, cwd=self.folder, capture_output=True, text=True
        )

    def manage(self, *arguments):
        done = self.run(*self.command, *arguments)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def spawn(self, *command, **environment):
        with (self.folder / "log").open("a") as log:
            process = subprocess.Popen(
                command, env=self.environment | environment, cwd=self.folder, stdout=log, stderr=log
            )
        self.processes.append(process)
        return process

    def serve(self, *flags):
        process = self.spawn(*self.command, "serve", "--port", str(self.port), *flags)
        eventually(lambda: self.is_up() or process.poll() is not None, what="the server")
        assert process.poll() is None, self.log
        return process

    def worker(self, pool="threads", concurrency=8, *more, through=(), **environment):
        """Start a Celery worker. `through` is a command that is to `exec` it."""
        name = f"worker{len(self.processes)}@localhost"
        flags = [
            "--pool",
            pool,
            "--concurrency",
            str(concurrency),
            "--hostname",
            name,
            "--without-mingle",
            "--without-gossip",
        ]
        process = self.spawn(
            *through, sys.executable, "-m", "celery", "-A", "sessions_app.site", "worker", *flags, *more, **environment
        )
        process.name = name
        return process

    def disk(self, name):
        """Return the environment that gives a worker folders of its own."""
        disk = self.folder / "disks" / str(name)
        return {"LAYOVER_WORKSPACES": str(disk / "workspaces"), "CHECKOUTS": str(disk / "checkouts")}

    def is_up(self):
        with suppress(httpx.TransportError):
            return self.http.get("/healthz").status_code == 200

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def starts(self, tool=None):
        """The handlers' own record."""
        lines = (self.folder / "starts").read_text().split("\n")[:-1]
        return [start for start in map(json.loads, lines) if tool in (None, start["tool"])]

    def hooks_heard(self):
        """With HOOKS set: by session, the ids of the turns and calls that hooks got, in the order of first runs."""
        heard, file = defaultdict(dict), self.folder / "hooks"
        for line in file.read_text().splitlines() if file.exists() else ():
            session, row = line.split()
            heard[session][row] = None
        return defaultdict(list, {session: list(rows) for session, rows in heard.items()})

    def command_call(self, value, seconds=0):
        """A shell command that notes its start as the handlers do, and answers as they do."""
        start = shlex.quote(json.dumps({"tool": "bash", "value": value}))
        command = f"echo {start} >> {self.folder}/starts; sleep {seconds}; printf '<%s>' {value}"
        return call("bash", command=command, description=value)

    def start_of(self, call_id):
        lines = (self.folder / "starts").read_text().split("\n")[:-1]
        return next((json.loads(line) for line in lines if call_id in line), None)

    def start(self, *steps, agent="worker"):
        response = self.api.post("sessions", json={"agent": agent, "prompt": self.model.script(*steps)})
        assert response.status_code == 201, response.text
        return response.json()["id"]

    def turn(self, session_id):
        return self.api.get(f"sessions/{session_id}").json()["turns"][-1]

    def turn_when(self, session_id, state, seconds=60):
        def look():
            turn = self.turn(session_id)
            assert turn["state"] in (state, "queued", "running", "parked"), f"It is not {state}."
            return turn["state"] == state and turn

        with self._explained(session_id):
            return eventually(look, seconds, f"a {state} turn", POLL_SECONDS)

    def call_when(self, session_id, state):
        calls = lambda: (each for each in self.turn(session_id)["calls"] if each["state"] == state)  # noqa: E731
        with self._explained(session_id):
            return eventually(lambda: next(calls(), None), what=f"a call that is {state}", pause=POLL_SECONDS)

    @contextmanager
    def _explained(self, session_id):
        try:
            yield
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.turn(session_id)}\n{self.log[-5000:]}") from None

    def approve_next(self, session_id):
        self.api.post(f"calls/{self.call_when(session_id, 'pending')['id']}/approve").raise_for_status()

    def wait_for_workers(self, count):
        eventually(lambda: f"layover_workers {count}.0" in self.api.get(f"{self.url}/metrics").text, what="workers")

    def job(self, session_id):
        """What the session's deferred tool was given."""
        jobs = lambda: (job for job in self.starts("build") if job["session"] == session_id)  # noqa: E731
        return eventually(lambda: next(jobs(), None), what="a deferred call")

    def stored_files(self, session_id):
        """Return the session's changed files by path: a link's target, a file's mode and text, or None if deleted."""

        def described(file):
            if file["status"] == "deleted":
                return None
            text = self.api.get(f"{self.url}{file['content_url']}").raise_for_status().text
            return text if file["is_link"] else (file["mode"], text)

        page = self.api.get(f"sessions/{session_id}/files").raise_for_status().json()
        assert not page["next_cursor"]
        return {file["path"]: described(file) for file in page["results"]}

    def folder_notices(self, session_id):
        return self.api.get(f"sessions/{session_id}/folder-notices").raise_for_status().json()["results"]

    def finish(self, job, output):
        return self.http.post(job["url"], json=envelope(job["call"], output=output))

    def log_in(self, username="ops", password="ops"):
        form = self.http.get("/admin/login/").text
        csrf = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', form)[1]
        self.http.post("/admin/login/", data={"username": username, "password": password, "csrfmiddlewaretoken": csrf})


def envelope(call_id, status="termination", kind="session.completed", **event):
    return {"callId": str(call_id), "subagentName": "job", "event": {"status": status, "kind": kind, **event}}


def kill(process):
    if process.poll() is None:
        process.send_signal(signal.SIGKILL)
        process.wait()


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)
