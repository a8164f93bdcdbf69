"""The example project, started as its README says, and its story in a browser."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

from playwright.sync_api import expect

from .browser import log_in
from .deployment import ROOT
from .network import free_port, is_listening
from .waiting import eventually

FOLDER = ROOT / "examples/helpdesk"
PATIENCE = {"timeout": 30_000}


class Helpdesk:
    """Its process, which a test may stop and start again on the same port and data."""

    def __init__(self, home, **environment):
        self.home, self.port = Path(home), free_port()
        self.url = f"http://127.0.0.1:{self.port}/"
        self.environment = {**os.environ, "LAYOVER_HOME": str(home), **environment}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()

    def start(self):
        command = [sys.executable, "manage.py", "start", "--port", str(self.port)]
        self.process = subprocess.Popen(command, cwd=FOLDER, env=self.environment)
        eventually(lambda: is_listening(self.port) or self.process.poll() is not None, seconds=180)

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.wait()

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.home / "layover.sqlite3", timeout=30)) as database, database:
            return database.execute(statement, values).fetchall()


@contextmanager
def helpdesk(home):
    """Gives its URL."""
    with Helpdesk(home) as site:
        yield site.url


def story(browser, url):
    """Yields the name of each scene, with its page."""
    ana = log_in(browser, url, "ana", "helpdesk", viewport={"width": 720, "height": 600})
    log, status = ana.get_by_role("log"), ana.get_by_role("status")
    ana.get_by_label("Message").fill("My order arrived broken.")
    ana.get_by_role("button", name="Send").click()
    ana.wait_for_function("() => document.getElementById('messages').textContent.includes('I am sorry')", **PATIENCE)
    assert "has agreed" not in log.inner_text()
    ana.reload()
    ana.wait_for_function("() => document.getElementById('messages').textContent.includes('I am sorry')", **PATIENCE)
    yield "writing", ana

    expect(ana.get_by_role("button", name="Yes")).to_be_visible(**PATIENCE)
    yield "question", ana
    ana.get_by_role("button", name="Yes").click()
    expect(status).to_contain_text("A colleague is looking", **PATIENCE)
    yield "waiting", ana

    staff = log_in(browser, f"{url}admin/sessions_app/", "acme-staff", "helpdesk")
    staff.goto("pendingcall/")
    yield "approval", staff
    staff.get_by_role("button", name="Approve", exact=True).click()
    for text in ("Waiting for the bank.", "I will be back shortly."):
        expect(status).to_have_text(text, **PATIENCE)
    expect(log).to_contain_text("Has the money arrived?", **PATIENCE)
    yield "follow-up", ana
