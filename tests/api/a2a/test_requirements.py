import re
import tomllib
from pathlib import Path

from tests.support.deployment import ROOT


def test_every_listed_test_exists():
    roles = tomllib.loads(Path(__file__).with_name("requirements.toml").read_text())
    listed = {test for sections in roles.values() for tests in sections.values() for test in tests}
    source = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))

    assert listed and listed - set(re.findall(r"def (test_\w+)", source)) == set()
