"""The example coding project, from its README's command to CI's verdict."""

import ast
import html
import re
import shutil
import signal
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from sessions_app.testing import ScriptedModel, call
from tests.support.browser import chromium, log_in
from tests.support.coder import FOLDER, LOGIN, Coder
from tests.support.coding import bash, contents
from tests.support.deployment import ROOT
from tests.support.waiting import eventually

MENDED = "CI failed without my changes, and passes with them."
NEW_LINE = "share, rest = divmod(cents, people)"
ANOTHER_FAILURE = """
    def test_nobody_pays_nothing(self) -> None:
        self.assertEqual(split(0, 0), [])
"""


@pytest.mark.programs
def test_ci_goes_from_red_to_green_across_a_kill_and_a_wiped_checkout(tmp_path):
    sample = contents(FOLDER / "repository")
    with Coder(tmp_path) as site:
        site.copy_layovers_tables()
        site.start(CI_QUEUE_SECONDS="3600")
        site.log_in()
        site.approve("bash", "edit", "run_ci")
        assert eventually(site.builds) == [None]

        site.stop(signal.SIGKILL)
        for name in ("checkouts", "workspaces"):
            shutil.rmtree(tmp_path / name)
        site.start()

        assert site.answer().startswith(MENDED)
        [build] = site.builds()
        assert not build["before"]["passed"] and "FAIL: test_no_cent_is_lost" in build["before"]["log"]
        assert build["after"]["passed"] and "Ran 2 tests" in build["after"]["log"]
        assert site.sql("SELECT verdict FROM sessions_app_delivery") == [("accepted",)]
        [diff] = re.findall(r'data-diff="/admin/sessions_app/([^"]+)"', site.http.get(site.page).text)
        assert re.search(rf'data-sign="\+"[^>]*> *{re.escape(NEW_LINE)}<', html.unescape(site.http.get(diff).text))
        [checkout] = (tmp_path / "checkouts").iterdir()
        assert checkout.name == site.session_id and NEW_LINE in (checkout / "bills.py").read_text()
    assert contents(FOLDER / "repository") == sample


@pytest.mark.programs
@pytest.mark.full
def test_the_agent_says_so_if_the_tests_still_fail(tmp_path):
    project = shutil.copytree(FOLDER, tmp_path / "project", ignore=shutil.ignore_patterns(".layover"))
    with (project / "repository/test_bills.py").open("a") as tests:
        tests.write(ANOTHER_FAILURE)
    with Coder(tmp_path / "home", project) as site:
        site.copy_layovers_tables()
        site.start()
        site.log_in()

        site.approve("bash", "edit", "run_ci")

        assert site.answer().startswith("The tests still fail in CI.") and "ZeroDivisionError" in site.answer()


@pytest.mark.programs
@pytest.mark.full
def test_another_model_reads_freely_and_sends_ci_any_change_but_a_link(tmp_path):
    steps = [
        call("skill", skill="mend-a-test"),
        [call("glob", pattern="*.py"), call("grep", pattern="def split")],
        bash("mv test_bills.py old; printf '\\0\\377' > data; ln -s bills.py link"),
        call("run_ci"),
        bash("rm link; sed 's/334, 333/333, 333/' old > test_new.py"),
        call("run_ci"),
        "Done.",
    ]
    with (
        ScriptedModel(lambda request: steps[sum(role == "assistant" for role, _ in request.messages)]) as model,
        Coder(tmp_path) as site,
    ):
        site.copy_layovers_tables()
        site.start(MODEL="other", MODEL_URL=model.url, MODEL_KEY="the-models-key")
        site.log_in()

        site.approve("bash", "run_ci", "bash", "run_ci")

        assert site.answer() == "Done."
        last, [build] = model.requests[-1], site.builds()
        assert last.body["model"] == "other" and "Bearer the-models-key" in last.headers.values()
        assert "Never use a float" in last.text and "Never change, skip or delete a test" in last.text
        assert all("bills.py" in found for found in last.results[1:3])
        assert "CI takes no symbolic links. Remove 'link'" in last.results[4]
        assert build["after"]["passed"] and "Ran 2 tests" in build["after"]["log"]


@pytest.mark.programs
@pytest.mark.long
@pytest.mark.full
def test_the_readmes_clicks_from_an_empty_folder_after_a_denial_of_each_step(tmp_path):
    with Coder(tmp_path) as site, chromium() as browser:
        site.start()
        page = log_in(browser, site.console, **LOGIN)
        page.get_by_role("link", name="Sessions", exact=True).first.click()
        page.locator(f'a[href*="{site.page}"]').first.click()

        def approve(name):
            assert site.open_approval() == name
            page.reload()
            page.get_by_role("button", name="Approve", exact=True).click()
            expect(page.get_by_text(re.compile(f"^Approved {name}"))).to_be_visible()

        for approved, words in [
            ([], "I could not run the tests."),
            (["bash"], "I could not change `bills.py`, so the tests still fail."),
            (["bash", "edit"], "I have no result from CI"),
        ]:
            for name in approved:
                approve(name)
            site.open_approval()
            page.reload()
            page.get_by_role("link", name="Deny").click()
            page.get_by_role("button", name="Deny").click()
            assert site.answer().startswith(words) and site.builds() == []
            page.get_by_label("Send a prompt").fill("Try again.")
            page.get_by_role("button", name="Send").click()

        approve("bash")
        approve("run_ci")
        expect(page.get_by_text(MENDED).first).to_be_visible()
        change = page.locator(".lay-change", has_text="bills.py")
        change.get_by_text("bills.py").click()
        expect(change.get_by_text(NEW_LINE)).to_be_visible()
        page.screenshot(path=tmp_path / "mended.png", full_page=True)


def test_it_imports_only_public_names_and_lacks_no_migration(tmp_path, monkeypatch):
    public = {*(ROOT / "tests/surface.txt").read_text().splitlines(), "sessions_app.models.Session"}
    public |= {"sessions_app.engine"}  # the surface has its functions, and not its import
    nodes = [node for file in FOLDER.glob("coder/**/*.py") for node in ast.walk(ast.parse(file.read_text()))]
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    names = {f"{node.module}.{each.name}" for node in imports for each in node.names}
    ours = {name for name in names if name.startswith(("sessions_", "sdk_")) and ".site.settings." not in name}

    assert ours and ours <= public
    monkeypatch.setenv("LAYOVER_HOME", str(tmp_path))
    subprocess.run([sys.executable, "manage.py", "makemigrations", "--check", "--dry-run"], cwd=FOLDER, check=True)
