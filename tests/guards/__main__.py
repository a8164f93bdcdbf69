"""Take out each guard in a copy of the project, and run its test."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import django

from tests.support.migrated import COPIES

from . import GUARDS, ROOT, files_by_test
from .edits import edit_for

# A failure that says one of these comes from a broken edit, or from a race that did not take place.
NOT_A_FINDING = ("NameError", "UnboundLocalError", "and never came to", "positional argument", "keyword argument")


def failure_without(name):
    """Return the first line of the test's failure, or None if it has none. A broken set-up or edit does not count."""
    test = GUARDS[name]["test"]
    file, text = edit_for(name, GUARDS[name])
    with tempfile.TemporaryDirectory(prefix="layover-guard-") as scratch:
        copy = shutil.copytree(ROOT, Path(scratch, "copy"), ignore=shutil.ignore_patterns(".*", "__pycache__"))
        (copy / file).write_text(text)
        (copy / COPIES.parent.name).symlink_to(COPIES.parent)
        options = ["--postgres", "--exitfirst", "--junitxml=report.xml", "-k", test, files_by_test()[test][0]]
        subprocess.run([sys.executable, "-m", "pytest", *options], cwd=copy, capture_output=True)
        failure = ElementTree.parse(copy / "report.xml").find(".//failure")
    message = "" if failure is None else failure.get("message").splitlines()[0]
    return message[:160] if message and not any(words in message for words in NOT_A_FINDING) else None


parser = argparse.ArgumentParser(prog="make guards", description=__doc__)
parser.add_argument("words", nargs="*", help="only the guards whose name has this phrase")
phrase = " ".join(parser.parse_args().words)
os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()
COPIES.mkdir(parents=True, exist_ok=True)
chosen = [name for name in GUARDS if phrase in name]
if not chosen:
    sys.exit("No guard has such a name. See tests/guards/guards.toml.")
print(f"Taking out {len(chosen)} of {len(GUARDS)} guards.", flush=True)
unnoticed = 0
with ThreadPoolExecutor(3) as pool:
    for name, failure in zip(chosen, pool.map(failure_without, chosen), strict=True):
        unnoticed += not failure
        print(f"{name}\n    {GUARDS[name]['test']}\n    {failure or 'DID NOT FAIL'}", flush=True)
print(f"Of {len(chosen)} guards, {unnoticed} went unnoticed.")
sys.exit(bool(unnoticed))
