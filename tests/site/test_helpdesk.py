import ast
import subprocess
import sys

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, log_in
from tests.support.deployment import ROOT
from tests.support.helpdesk import FOLDER, helpdesk, story

CONVERSATION = [
    "My order arrived broken.",
    "I am sorry that your kettle arrived broken. You need not send it back. "
    "I can have the full $39.00 paid back to your card, once a colleague has agreed.",
    "Would you like a refund?",
    "Yes",
    "I am asking a colleague now.",
    "Your refund is on its way. I will check back with you shortly.",
    "Hello again. Has the money arrived?",
]


@pytest.mark.programs
@pytest.mark.long
@pytest.mark.full
def test_the_story_with_a_reload_in_the_middle_of_an_answer(tmp_path):
    with helpdesk(tmp_path) as url, chromium() as browser:
        for scene, page in story(browser, url):
            page.screenshot(path=tmp_path / f"{scene}.png")
            if scene == "approval":
                others = log_in(browser, f"{url}admin/sessions_app/", "globex-staff", "helpdesk")
                others.goto("pendingcall/")
                assert ["order_id" in each.content() for each in (page, others)] == [True, False]

        for _ in range(2):
            expect(page.get_by_role("log").locator("p")).to_have_text(CONVERSATION)
            page.reload()

        ben = log_in(browser, url, "ben", "helpdesk")
        ben.get_by_label("Message").fill("<b>Hello</b>")
        ben.keyboard.press("Enter")
        expect(ben.get_by_role("log").locator("p")).to_have_text(
            ["<b>Hello</b>", 'I am a script, and I only know "My order arrived broken."']
        )
        assert httpx.post(f"{url}payments/webhook", data={"event": "forged"}, trust_env=False).status_code == 403


def test_it_imports_only_public_names_and_lacks_no_migration(tmp_path, monkeypatch):
    public = (ROOT / "tests/surface.txt").read_text().splitlines()
    nodes = [node for file in FOLDER.rglob("*.py") for node in ast.walk(ast.parse(file.read_text()))]
    ours = [
        node
        for node in nodes
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith(("sessions_", "sdk_"))
    ]
    names = {f"{node.module}.{each.name}" for node in ours for each in node.names if "site.settings" not in node.module}

    names -= {"sessions_app.models.Session"}  # the surface has a row's attributes, and not its import
    assert names and [name for name in names if not any(line.startswith(name) for line in public)] == []
    monkeypatch.setenv("LAYOVER_HOME", str(tmp_path))
    subprocess.run([sys.executable, "manage.py", "makemigrations", "--check", "--dry-run"], cwd=FOLDER, check=True)
