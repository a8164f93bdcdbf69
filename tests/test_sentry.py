"""What a project that uses Sentry sends to it."""

import subprocess
import sys

import pytest

from tests.support.deployment import ROOT


def run(*arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.programs
def test_no_callback_token_goes_to_sentry():
    run("-m", "pytest", "-q", "--tb=short", "tests/support/under_sentry.py")


@pytest.mark.programs
def test_layover_starts_without_sentry():
    without = "import runpy, sys; sys.modules['sentry_sdk'] = None; runpy.run_path('manage.py', run_name='__main__')"

    run("-c", without, "check", "--settings", "tests.settings")
