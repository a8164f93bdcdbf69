from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.support.browser import logged_in
from tests.support.deployment import Deployment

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
