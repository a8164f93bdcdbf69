"""The engine's locks and guarded updates, and the proof that each has a test which fails without it."""

import re
import tomllib
from collections import defaultdict
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]
GUARDS = tomllib.loads(Path(__file__).with_name("guards.toml").read_text())


@cache
def files_by_test():
    files = defaultdict(list)
    for path in (ROOT / "tests").rglob("test_*.py"):
        for name in re.findall(r"def (test_\w+)\(", path.read_text()):
            files[name].append(path.relative_to(ROOT))
    return files
