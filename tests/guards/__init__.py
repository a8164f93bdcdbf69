"""The engine's locks and guarded updates, and the proof that each has a test which fails without it."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
GUARDS = tomllib.loads(Path(__file__).with_name("guards.toml").read_text())


def files_with(test):
    paths = (ROOT / "tests").rglob("test_*.py")
    return [path.relative_to(ROOT) for path in paths if f"def {test}(" in path.read_text()]
