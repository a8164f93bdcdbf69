import pytest

from tests.support.rows import parked_call


@pytest.fixture
def job(layover):
    return parked_call()
