"""From typing `make demo` to a served page, when it has run before."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import httpx

from tests.support.deployment import ROOT
from tests.support.network import free_port
from tests.support.waiting import eventually

from .measure import Round, alternate
from .table import row, under


def second_start(sizes):
    with tempfile.TemporaryDirectory() as home:
        (rounds,) = alternate(sizes.rounds, lambda: _start(home))
    yield row("`make demo` to a served page, s", rounds, target=under(5))


def _start(home):
    port = free_port()
    command = ["make", "demo", f"VENV={sys.prefix}", f"FLAGS=--port {port}"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True}
    with httpx.Client(trust_env=False) as client:

        def is_served():
            with suppress(httpx.TransportError):
                return "Log in" in client.get(f"http://127.0.0.1:{port}/admin/login/").text

        began = time.monotonic()
        with subprocess.Popen(command, cwd=ROOT, env={**os.environ, "LAYOVER_HOME": home}, **quiet) as make:
            try:
                eventually(is_served, what="the demo")
                return Round(time.monotonic() - began)
            finally:
                os.killpg(make.pid, signal.SIGKILL)
