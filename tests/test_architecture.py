"""The examples on the architecture page."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/architecture.md").read_text()


@pytest.mark.programs
@pytest.mark.full
def test_a_kind_an_origin_and_a_job_each_take_one_module_and_one_line(tmp_path):
    def run(*command):
        done = subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    shutil.copytree(ROOT / "sessions_app", tmp_path / "sessions_app")
    shutil.copytree(ROOT / "tests/support", tmp_path / "tests/support")
    files = dict(re.findall(r"```python\n# (\S+)\n(.*?)```", PAGE, re.DOTALL))
    for name, code in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(code)
    lines, installed = re.findall(r"Register it with the line `(.*?)`", PAGE), tmp_path / "sessions_app/installed.py"
    installed.write_text(installed.read_text().replace("INSTALLED = [", "\n    ".join(["INSTALLED = [", *lines])))
    tests = [name for name in files if name.startswith("tests/")]

    assert len(lines) == len(tests) == len(files) - len(tests) == 3
    assert "3 passed" in run("-m", "pytest", "--ds", "sessions_app.site.settings", *tests)
    run("-m", "django", "makemigrations", "--check", "--dry-run", "--settings", "sessions_app.site.settings")


def test_every_path_that_the_page_names_exists():
    known = {
        str(path.relative_to(ROOT))
        for folder in ("sessions_app", "sdk_bridge", "tests")
        for path in (ROOT / folder).rglob("*.py")
    }
    named = set(re.findall(r"`([\w/]+\.py)`", PAGE))

    assert len(named) > 40
    assert {name for name in named if not any(f"/{path}".endswith(f"/{name}") for path in known)} == set()
