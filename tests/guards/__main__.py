"""Take out each guard in a copy of the project, and run its test. Arguments pick guards by part of their name."""

import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from . import GUARDS, ROOT, files_with


def failure_without(guard):
    """The first line of the test's failure, or None if it has none. A broken set-up or edit does not count."""
    with tempfile.TemporaryDirectory(prefix="layover-guard-") as scratch:
        copy = shutil.copytree(ROOT, Path(scratch, "copy"), ignore=shutil.ignore_patterns(".*"))
        source = copy / "sessions_app" / guard["file"]
        source.write_text(source.read_text().replace(guard["code"], guard["without"]))
        test = f"{files_with(guard['test'])[0]}::{guard['test']}"
        command = [sys.executable, "-m", "pytest", "--postgres", "--exitfirst", "--junitxml=report.xml", test]
        subprocess.run(command, cwd=copy, capture_output=True)
        failure = ElementTree.parse(copy / "report.xml").find(".//failure")
        is_real = failure is not None and not failure.get("message").startswith("NameError")
        return failure.get("message").splitlines()[0][:160] if is_real else None


chosen = {name: guard for name, guard in GUARDS.items() if any(part in name for part in sys.argv[1:] or [""])}
if not chosen:
    sys.exit("No guard has such a name. See tests/guards/guards.toml.")
unnoticed = 0
with ThreadPoolExecutor(2) as pool:
    for name, failure in zip(chosen, pool.map(failure_without, chosen.values()), strict=True):
        unnoticed += not failure
        print(f"{name}\n    {chosen[name]['test']}\n    {failure or 'DID NOT FAIL'}", flush=True)
print(f"Of {len(chosen)} guards, {unnoticed} went unnoticed.")
sys.exit(bool(unnoticed))
