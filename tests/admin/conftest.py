import pytest

from tests.support.console import CONSOLE, words


@pytest.fixture
def get(admin_client):
    return lambda page, **query: admin_client.get(CONSOLE + page, query or None)


@pytest.fixture
def read(get):
    return lambda page, **query: words(get(page, **query))
