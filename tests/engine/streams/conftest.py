import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from tests.origins.copilot.conftest import declare, wire  # noqa: F401


@pytest.fixture
def work_aside(layover):
    """Does the waiting work on another thread, while the test follows."""

    def work():
        try:
            layover.work()
        finally:
            connection.close()

    with ThreadPoolExecutor(1) as pool:
        yield lambda: pool.submit(work)


@pytest.fixture
def gate():
    """For a model that waits in the middle of its reply."""
    yield (event := threading.Event())
    event.set()
