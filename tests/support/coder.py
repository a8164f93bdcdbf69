"""The example coding project, started as its README says, and an operator at its console."""

import html
import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing

import httpx

from . import migrated
from .deployment import ROOT
from .network import free_port, is_listening
from .waiting import eventually

FOLDER = ROOT / "examples/coder"
README = (FOLDER / "README.md").read_text()
COMMAND = re.search(r"```sh\npython ([^#\n]+)", README)[1].split()
LOGIN = re.search(r"Log in as `(?P<username>\w+)`, with the password `(?P<password>\w+)`", README).groupdict()


class Coder:
    """The project's process, which a test may stop and start again on the same port and data."""

    def __init__(self, home, folder=FOLDER):
        self.home, self.folder, self.port = home, folder, free_port()
        self.console = f"http://127.0.0.1:{self.port}/admin/sessions_app/"
        quick = {"LAYOVER_LEASE_SECONDS": "4", "LAYOVER_SWEEP_SECONDS": "0.3", "CI_QUEUE_SECONDS": "0"}
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("MODEL", "DJANGO_"))}
        self.environment = inherited | quick | {"LAYOVER_HOME": str(home)}
        self.http = httpx.Client(base_url=self.console, trust_env=False, follow_redirects=True, timeout=30)
        self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.http.close()
        if self.process:
            self.stop()

    def copy_layovers_tables(self):
        """Spare the first start Layover's migrations. It still makes the project's own table and rows."""
        migrate = [sys.executable, ROOT / "manage.py", "migrate", "--settings=sessions_app.site.settings", "-v0"]
        database = self.home / "layover.sqlite3"
        migrated.fill(database, "empty-site", lambda: subprocess.run(migrate, env=self.environment, check=True))

    def start(self, **environment):
        command = [sys.executable, *COMMAND, "--port", str(self.port)]
        self.process = subprocess.Popen(command, cwd=self.folder, env=self.environment | environment)
        eventually(lambda: is_listening(self.port) or self.process.poll() is not None, seconds=180)
        assert self.process.poll() is None
        [(session_id,)] = self.sql("SELECT id FROM sessions_app_session")
        self.session_id = str(uuid.UUID(session_id))
        self.page = f"session/{self.session_id}/change/"

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.wait()

    def sql(self, statement):
        with closing(sqlite3.connect(self.home / "layover.sqlite3", timeout=30)) as database:
            return database.execute(statement).fetchall()

    def log_in(self):
        self.post(self.http.get("").url, **LOGIN)

    def post(self, url, **fields):
        token = self.http.cookies["csrftoken"]
        self.http.post(url, data={"csrfmiddlewaretoken": token, **fields}).raise_for_status()

    def open_approval(self):
        """Wait for an approval, and return its tool's name."""
        waiting = "SELECT name FROM sessions_app_call WHERE kind = 'permission' AND state = 'pending'"
        [(name,)] = eventually(lambda: self.sql(waiting), what="an approval")
        return name

    def approve(self, *names):
        """Press Approve on the session's page for each of these tools in turn."""
        for name in names:
            assert self.open_approval() == name
            button = re.search(r'formaction="([^"]+)">Approve<', self.http.get(self.page).text)
            self.post(httpx.URL(self.console).join(html.unescape(button[1])))

    def answer(self):
        """Wait for the end of the last turn, and return its output."""
        last = "SELECT state, output, error FROM sessions_app_turn ORDER BY number DESC LIMIT 1"
        eventually(lambda: self.sql(last)[0][0] in ("completed", "failed"), what="the turn's end")
        [(state, output, error)] = self.sql(last)
        assert state == "completed", error
        return json.loads(output)

    def builds(self):
        """Return the result of each build, or None for one that has not run."""
        return [result and json.loads(result) for (result,) in self.sql("SELECT result FROM coder_build ORDER BY id")]
