from contextlib import ExitStack

import pytest
from filelock import FileLock

from tests.support.deployment import Deployment

from .database import PORT


@pytest.fixture(params=["SQLite", "PostgreSQL"])
def released_site(request, tmp_path, tmp_path_factory, model):
    """Gives a site whose database is as a release left it. `serve` migrates it."""
    url = request.getfixturevalue("postgres").new_database() if request.param == "PostgreSQL" else ""

    def released_site(release, migration, **environment):
        stack.enter_context(FileLock(tmp_path_factory.getbasetemp().parent / "released-port.lock"))
        settings = {"DATABASE_URL": url, "LAYOVER_SWEEP_SECONDS": 0.3, **environment}
        site = stack.enter_context(Deployment(tmp_path, model, port=PORT, migration=migration, **settings))
        site.manage("shell", "-c", f"from tests.upgrade.database import load; load({release}, {migration!r})")
        return site

    with ExitStack() as stack:
        yield released_site
