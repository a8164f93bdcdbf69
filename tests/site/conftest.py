from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from sdk_bridge.testing import ScriptedModel
from tests.support import clis
from tests.support.browser import chromium, logged_in
from tests.support.deployment import Deployment
from tests.support.shared_site import SharedSite

expect.set_options(timeout=30_000)


@pytest.fixture
def deploy(tmp_path, model):
    """Leases are short, so that a test need not wait 20 s for one to expire."""
    with ExitStack() as stack:
        quick = {"LAYOVER_LEASE_SECONDS": 4, "LAYOVER_SWEEP_SECONDS": 0.3}
        yield lambda name="site", **environment: stack.enter_context(
            Deployment(tmp_path / name, model, **quick | environment)
        )


@pytest.fixture
def site(deploy):
    site = deploy()
    site.server = site.serve()
    return site


@pytest.fixture
def page(site):
    with logged_in(site.url, "ops", "ops", timezone_id="Asia/Tokyo", locale="en-GB") as page:
        errors = []
        page.on("pageerror", errors.append)
        yield page
        assert errors == []


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One site and one browser for all of a module's tests, which must not count on having the only rows."""
    clis.cli()
    with (
        ScriptedModel(strict=True) as model,
        SharedSite(tmp_path_factory.mktemp("site"), model, LAYOVER_SWEEP_SECONDS=0.3) as site,
        chromium() as browser,
    ):
        site.open(browser)
        yield site


@pytest.fixture
def tab(shared):
    """A window of its own on the shared site, logged in as a superuser."""
    with shared.window() as page:
        yield page
