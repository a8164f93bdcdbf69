"""The manual's systemd units."""

import re
import subprocess
import sys
from configparser import ConfigParser
from pathlib import Path

import pytest

from sessions_app.conf import Options
from tests.support.deployment import ROOT

MANUAL = (ROOT / "docs/deploying.md").read_text()
UNITS = dict(re.findall(r"```ini\n# /etc/systemd/system/(\S+)\n(.*?)```", MANUAL, re.DOTALL))


@pytest.mark.programs
@pytest.mark.parametrize("name", ["layover-web.service", "layover-worker@.service"])
@pytest.mark.full
def test_systemd_finds_no_fault(tmp_path, name):
    (tmp_path / name).write_text(UNITS[name].replace("/opt/layover/bin", str(Path(sys.executable).parent)))

    verdict = subprocess.run(["systemd-analyze", "verify", tmp_path / name], capture_output=True, text=True)

    complaints = [line for line in verdict.stderr.splitlines() if "layover" in line]  # others are the machine's
    assert (verdict.returncode, complaints) == (0, [])


def test_a_worker_gets_the_time_that_it_gives_its_handlers_and_a_home():
    unit = ConfigParser(interpolation=None)
    unit.read_string(UNITS["layover-worker@.service"])
    service = unit["Service"]

    assert int(service["TimeoutStopSec"]) >= Options().SHUTDOWN_SECONDS + 10
    assert service["Environment"] == f"HOME=%S/{service['StateDirectory']}"
