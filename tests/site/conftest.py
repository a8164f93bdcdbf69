from contextlib import ExitStack

import pytest

from tests.support.deployment import Deployment


@pytest.fixture
def deploy(tmp_path, model):
    """Leases are short, so that a test need not wait 20 s for one to expire."""
    with ExitStack() as stack:
        quick = {"LAYOVER_LEASE_SECONDS": 4, "LAYOVER_SWEEP_SECONDS": 0.3}
        yield lambda name="site", **environment: stack.enter_context(
            Deployment(tmp_path / name, model, **quick | environment)
        )
