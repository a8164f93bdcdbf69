"""A project keeps the PostgreSQL driver that it has."""

import os
import subprocess
import sys
import zipfile
from email import message_from_bytes

import psycopg
import pytest

from sdk_bridge.testing import call
from sessions_app.models import Session
from tests.support import packaging
from tests.support.deployment import ROOT
from tests.support.network import free_port

pytestmark = [pytest.mark.programs, pytest.mark.full]

WITHOUT_DRIVERS = """
import runpy, sys
sys.modules["psycopg"] = sys.modules["psycopg2"] = None
runpy.run_path("manage.py", run_name="__main__")
"""


def test_the_wheel_requires_psycopg_only_in_the_extra(tmp_path):
    with zipfile.ZipFile(packaging.wheel(tmp_path)) as wheel:
        [metadata] = [wheel.read(name) for name in wheel.namelist() if name.endswith(".dist-info/METADATA")]

    drivers = [each for each in message_from_bytes(metadata).get_all("Requires-Dist") if "psycopg" in each]
    conditions = {each.partition("; ")[2] for each in drivers}
    assert conditions == {f"extra == '{name}'" for name in ("postgres", "test", "bench", "dev")}


@pytest.mark.parametrize("command", ["serve", "migrate"])
def test_the_standalone_site_names_the_extra_when_it_has_no_driver(command):
    url = f"postgres://layover@127.0.0.1:{free_port()}/layover"
    environment = os.environ | {"DATABASE_URL": url, "DJANGO_SETTINGS_MODULE": "sessions_app.site.settings"}

    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_DRIVERS, command], cwd=ROOT, env=environment, capture_output=True, text=True
    )

    assert (done.returncode, "`layover[postgres]`" in done.stderr, "Traceback" in done.stderr) == (1, True, False)


def test_a_project_on_psycopg2_migrates_runs_turns_and_holds_a_callback_to_a_locked_session(host, postgres):
    site = host("with_psycopg2", PYTHONPATH=f"{ROOT}{os.pathsep}{packaging.psycopg2()}")
    site.environment["DATABASE_URL"] = url = postgres.new_database()
    site.migrate()
    site.worker(concurrency=8)
    site.web()
    steps = call("find_user", names=["ops", "nobody"]), call("build", value="a"), lambda asked: " ".join(asked.results)
    free, locked = site.start(*steps), site.start(*steps)

    assert site.finish(site.job(free), "built").json()["verdict"] == "accepted"
    assert site.turn_when(free, "completed")["output"] == "ops built"

    job = site.job(locked)
    with psycopg.connect(url) as other:
        other.execute(f"SELECT FROM {Session._meta.db_table} WHERE id = %s FOR UPDATE", [locked])
        response = site.finish(job, "late")

    assert (response.status_code, response.json().get("verdict")) == (202, "held")
    assert site.turn_when(locked, "completed")["output"] == "ops late"
    assert "Traceback" not in site.log
