import pytest

from tests.support.coding import Disks


@pytest.fixture
def disks(layover, configure, tmp_path):
    return Disks(layover, configure, tmp_path)
