"""The pytest plugin. Pytest loads it before Django is set up, so the harness is imported late."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from sessions_app.engine.worker import Worker

    from .harness import Harness


@pytest.fixture(scope="session")
def _layover_worker() -> Iterator["Worker"]:
    from sessions_app.engine.worker import Worker
    from sessions_app.origins.copilot.origin import Runtimes

    yield (worker := Worker())
    worker[Runtimes].close()


@pytest.fixture
def layover(transactional_db: None, settings: Any, tmp_path: Path, _layover_worker: "Worker") -> Iterator["Harness"]:
    """Run agents while the test waits, with no broker, no worker process and no model account."""
    from .harness import harness

    ours = {"PUBLIC_URL": "http://testserver", "WORKSPACES": tmp_path / "workspaces", "WSGI_STREAMS": 1000}
    settings.LAYOVER = {**getattr(settings, "LAYOVER", {}), **ours}
    with harness(_layover_worker) as running:
        yield running
