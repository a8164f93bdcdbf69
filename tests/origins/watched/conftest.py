import logging
from contextlib import ExitStack

import pytest

from tests.support.headless import Headless, Owner
from tests.support.tap import Tap
from tests.support.watcher import Watcher


@pytest.fixture
def server(version):
    with Headless(version) as headless:
        yield headless


@pytest.fixture
def owner(server, layover):
    layover.model.strict = False
    with Owner(server, layover.model) as program:
        yield program


@pytest.fixture
def tap(server):
    with Tap(server) as relay:
        yield relay


@pytest.fixture
def watch(server, layover, caplog):
    """Starts a watcher, which lasts until the test ends. Whatever it logs as a traceback fails the test."""
    with ExitStack() as stack:
        yield lambda **declared: stack.enter_context(Watcher(server, **declared)).connected()
    ours = [each for each in caplog.get_records("call") if each.name == "layover" and each.levelno >= logging.WARNING]
    assert not [each.getMessage() for each in ours if "Traceback" in each.getMessage() and "raised" not in each.msg]
