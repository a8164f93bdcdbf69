"""The system's Chromium, driven by Playwright."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from .npm import installed

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


def axe_script():
    return installed("axe", "axe-core", "4") / "node_modules/axe-core/axe.min.js"


@contextmanager
def chromium():
    executable = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=QUIET)
        yield browser
        browser.close()


def log_in(browser, url, username, password, **context):
    """A page at `url`, in a window of its own."""
    page = browser.new_context(base_url=url, **context).new_page()
    page.goto("./")
    page.get_by_label("Username").fill(username)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Log in").click()
    page.wait_for_url(url)
    return page


@contextmanager
def logged_in(url, username, password, **context):
    """A page that is logged in to the admin at `url`."""
    with chromium() as browser:
        yield log_in(browser, f"{url}/admin/sessions_app/", username, password, **context)
