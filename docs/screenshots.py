"""Takes the README's screenshots from the demo and the example. Run it with `make screenshots`."""

import os
import re
import subprocess
import sys
import tempfile
from itertools import takewhile
from pathlib import Path

from tests.support.browser import chromium, logged_in
from tests.support.helpdesk import helpdesk, story

HERE = Path(__file__).parent


def shoot(banner):
    url, username, password = (re.search(rf"{field}: +(\S+)", banner)[1] for field in ("Admin", "Username", "Password"))
    with logged_in(url.partition("/admin")[0], username, password, viewport={"width": 1180, "height": 770}) as page:
        page.screenshot(path=HERE / "overview.png")
        page.goto("rejectedevent/")
        page.locator(".field-to a").first.click()
        page.goto(page.url.partition("?")[0])
        page.screenshot(path=HERE / "session.png", clip={"x": 0, "y": 0, "width": 1180, "height": 675})


with tempfile.TemporaryDirectory() as home:
    command = [sys.executable, "manage.py", "demo", "--port", "0"]
    with subprocess.Popen(command, env={**os.environ, "LAYOVER_HOME": home}, stdout=subprocess.PIPE, text=True) as demo:
        try:
            shoot("".join(takewhile(lambda line: "Ctrl-C" not in line, demo.stdout)))
        finally:
            demo.terminate()

with tempfile.TemporaryDirectory() as home, helpdesk(home) as url, chromium() as browser:
    *_, (_, page) = story(browser, url)
    page.screenshot(path=HERE / "helpdesk.png")
