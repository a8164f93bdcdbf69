"""The commands and settings of a deployment."""

import json
import subprocess
import sys

import pytest

from sdk_bridge.testing import Fail, call
from sessions_app.models.changed_file import id_of
from tests.support.deployment import API_KEY, LAYOVER, ROOT, TOKEN
from tests.support.network import free_port
from tests.support.waiting import eventually

pytestmark = pytest.mark.programs

SNAPSHOT_IMPORTS = "from sessions_app.models import Session; from tests.support.snapshots import snapshot"


@pytest.mark.full
def test_the_doctor_names_each_fault_with_its_remedy_and_then_finds_none(deploy, model, redis):
    site = deploy(REDIS_URL=redis.url)
    model.default = Fail(400, f"unknown model for {API_KEY}")

    sick = site.run(*LAYOVER, "doctor", REDIS_URL=f"redis://127.0.0.1:{free_port()}")
    model.default = "OK."
    site.serve()
    eventually(lambda: site.run(*LAYOVER, "doctor").returncode == 0, what="a clean bill of health")

    failed = [line.split(":")[0][6:] for line in sick.stdout.splitlines() if line.startswith("FAIL")]
    assert (sick.returncode, failed) == (
        1,
        ["broker", "worker", "agent helper", "agent scout", "agent worker", "public URL"],
    )
    assert ("unknown model for [redacted]" in sick.stdout, "Start Redis" in sick.stdout) == (True, True)
    assert "LEASE_SECONDS" in site.run(*LAYOVER, "doctor", LAYOVER_LEASE_SECONDS="soon").stdout


@pytest.mark.full
def test_tools_can_have_a_queue_of_their_own(deploy, redis):
    site = deploy(REDIS_URL=redis.url, LAYOVER_TOOL_QUEUE="tools")
    site.serve("--no-worker")
    site.worker()
    session = site.start(call("look", value="a"))
    site.turn_when(session, "parked")
    site.turn_when(site.start("No tool needed."), "completed")
    assert site.starts() == []

    site.worker("threads", 4, "--queues", "tools")

    site.turn_when(session, "completed")


def test_run_stands_in_for_a_worker_and_keeps_the_terminal_safe(deploy, model):
    site = deploy()

    done = site.run(*LAYOVER, "run", "worker", model.script(call("look", value="a"), "Found\x1b[2J it."))
    failed = site.run(*LAYOVER, "run", "worker", model.script(Fail(400, "no")))

    assert (done.returncode, done.stdout, "look: succeeded <a>" in done.stderr) == (0, "Found\\u001b[2J it.\n", True)
    assert (failed.returncode, "HTTP 400" in failed.stderr) == (1, True)
    assert "The declared agents are: helper, scout, worker." in site.run(*LAYOVER, "run", "nobody", "Hi.").stderr


def test_the_deploy_check_passes_with_a_public_https_url(deploy):
    site = deploy(LAYOVER_PUBLIC_URL="https://layover.example")

    assert "no issues" in site.manage("check", "--deploy", "--fail-level", "WARNING")


def test_the_openapi_document_is_current_and_valid(tmp_path):
    subprocess.run([sys.executable, "-m", "docs.openapi", tmp_path / "fresh.json"], cwd=ROOT, check=True)

    fresh, shipped = tmp_path / "fresh.json", ROOT / "sessions_app/api/openapi.json"
    assert json.loads(fresh.read_text()) == json.loads(shipped.read_text()), "Run `make openapi`."


@pytest.mark.full
def test_schemathesis_finds_no_error_and_no_answer_that_breaks_the_document(deploy, postgres):
    site = deploy(DATABASE_URL=postgres.new_database())
    site.serve()
    session = site.start([call(name, value="a") for name in ("refund", "refund", "build")])
    token = site.job(session)["url"].rpartition("/")[2]
    turn = site.turn(session)
    real_ids = {"sessions": [session], "turns": [turn["id"]], "calls": [each["id"] for each in turn["calls"]]}
    with_file = {"prompt": "And this.", "attachments": [{"name": "a.txt", "data": "YQ=="}]}
    [file] = site.api.post(f"sessions/{session}/turns", json=with_file).json()["attachments"]
    real_ids |= {"callback": [token], "attachments": [file["id"]], "file_id": [id_of("a.txt")]}
    site.manage("shell", "-c", f"{SNAPSHOT_IMPORTS}; snapshot(Session(pk='{session}'), {{'a.txt': (None, b'a')}})")
    document = site.api.get("openapi.json").json()
    document["components"]["schemas"]["NewSession"]["properties"]["agent"]["enum"] = ["worker"]
    for route, methods in document["paths"].items():
        for parameter in (each for operation in methods.values() for each in operation.get("parameters", [])):
            if parameter["in"] == "path":  # or every answer would be a 404
                parameter["schema"]["enum"] = real_ids.get(parameter["name"]) or real_ids[route.split("/")[3]]
    [ended] = document["paths"]["/api/v1/turns/{id}/stream"]["get"]["parameters"]  # or its stream would never end
    ended["schema"]["enum"] = [site.turn_when(site.start("Done."), "completed")["id"]]
    (site.folder / "openapi.json").write_text(json.dumps(document))

    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = ["--url", site.url, "-H", f"Authorization: Bearer {TOKEN}", "-c", checks, "-n", "15", "--seed", "1"]
    done = site.run(
        sys.executable, "-m", "schemathesis.cli", "run", "openapi.json", "--phases", "coverage,fuzzing", *options
    )

    assert (done.returncode, "Tested: 28" in done.stdout) == (0, True), done.stdout[-6000:] + done.stderr
