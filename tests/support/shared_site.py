"""A site that many browser tests use in turn, with a Python shell on its database that stays open."""

import json
import subprocess
import sys
import traceback
from contextlib import contextmanager
from textwrap import dedent

from .deployment import Deployment

SHELL = "from tests.support.shared_site import run_shell; run_shell()"
PRELUDE = """
from datetime import timedelta
from django.test import Client
from django.utils import timezone
from sessions_app import engine
from sessions_app.models import *
from tests.support.rows import *

def after(**time):
    return timezone.now() + timedelta(**time)

def cookie_of(user):
    (client := Client()).force_login(user)
    return client.cookies["sessionid"].value
"""


class SharedSite(Deployment):
    def open(self, browser):
        self.browser = browser
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._shell = subprocess.Popen([*self.command, "shell", "-v0", "-c", SHELL], env=self.environment, **pipes)
        self.processes.append(self._shell)
        self.serve()

    def python(self, code):
        """Run code that may use the makers of rows, and return its last line's value as JSON. Its names are kept."""
        print(json.dumps(dedent(code).strip()), file=self._shell.stdin, flush=True)
        answer = json.loads(self._shell.stdout.readline())
        assert "error" not in answer, answer["error"]
        return answer["value"]

    @contextmanager
    def window(self, *permissions):
        """Open a page as a staff user with only these permissions, or with none given as the superuser `ops`."""
        user = f"user_with(*{permissions})" if permissions else "User.objects.get(username='ops')"
        with self.browser.new_context(base_url=f"{self.url}/admin/sessions_app/") as context:
            context.add_cookies([{"name": "sessionid", "value": self.python(f"cookie_of({user})"), "url": self.url}])
            page, errors = context.new_page(), []
            page.on("pageerror", lambda error: errors.append(error))
            yield page
            assert errors == []


def run_shell():
    """Answer each line of code on the standard input. This runs in the site's own process."""
    exec(PRELUDE, names := {})
    for line in sys.stdin:
        statements, _, last = json.loads(line).rpartition("\n")
        try:
            exec(statements, names)
            answer = {"value": eval(last, names)}
        except Exception:
            answer = {"error": traceback.format_exc()}
        print(json.dumps(answer, default=str), flush=True)


def refresh(page):
    """Have the page update its live part now, whether or not anything has changed, and wait for that."""
    page.evaluate("""async () => {
        const poll = document.getElementById("lay-poll");
        poll.dataset.old = "yes";
        htmx.ajax("get", poll.getAttribute("hx-get").replace(/version=\\w+/, "version="), { source: poll });
    }""")
    page.wait_for_selector("#lay-poll:not([data-old])", state="attached")
