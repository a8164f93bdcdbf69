import pytest

from tests.support.console import CONSOLE, words
from tests.support.peers import fake_peer


@pytest.fixture
def peer():
    with fake_peer() as server:
        yield server


@pytest.fixture
def get(admin_client):
    return lambda page, **query: admin_client.get(CONSOLE + page, query or None)


@pytest.fixture
def read(get):
    return lambda page, **query: words(get(page, **query))
