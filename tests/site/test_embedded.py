"""`layover serve` and `layover demo` as they come: SQLite, and a worker inside the server."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

import pytest

from sdk_bridge.testing import Slow, call
from tests.support import clis
from tests.support.deployment import LAYOVER, descendants, envelope, kill
from tests.support.waiting import eventually

pytestmark = pytest.mark.programs


@pytest.mark.parametrize("version", [clis.CURRENT, pytest.param(clis.PROTOCOL_2, marks=pytest.mark.full)])
def test_a_parked_turn_survives_kill_9_and_twenty_callbacks_resume_it_once(deploy, model, version):
    model.strict = version not in clis.OLD
    site = deploy(COPILOT_CLI_PATH=clis.cli(version), LAYOVER_PUBLIC_URL="")
    server = site.serve()
    session = site.start(call("build", value="a"), "Built.")
    job = site.job(session)
    site.call_when(session, "pending")
    family = descendants(server)

    kill(server)
    eventually(lambda: not any(map(clis.is_running, family)), what="the runtime to end")
    site.serve()
    with ThreadPoolExecutor(20) as senders:
        answers = list(senders.map(lambda _: site.finish(job, "<green>"), range(20)))

    assert [answer.status_code for answer in answers] == [202] * 20
    assert site.turn_when(session, "completed")["output"] == "Built."
    assert [request.text.count("<green>") for request in model.requests] == [0, 1]
    site.log_in()
    page = site.http.get("/admin/sessions_app/runtime/").text
    assert re.search(rf'field-negotiated\w*">\s*{3 if version == clis.CURRENT else 2}\b', page)
    assert job["url"].rpartition("/")[2] not in site.log


def test_work_that_a_killed_server_held_is_resumed_retried_or_marked_unknown(deploy, tmp_path):
    site, gate = deploy(), tmp_path / "gate"
    server = site.serve()
    thinking = site.start(lambda request: "Thought." if gate.exists() else Slow(300, "Lost."))
    looking, charging = (site.start(call(name, value=name, until=str(gate))) for name in ("look", "charge"))
    eventually(lambda: len(site.starts()) == 2 and len(site.model.requests) == 3)

    kill(server)
    gate.touch()
    site.serve()

    assert site.turn_when(thinking, "completed")["output"] == "Thought."
    site.turn_when(looking, "completed")
    site.call_when(charging, "unknown")
    assert (len(site.starts("look")), len(site.starts("charge"))) == (2, 1)


def test_turns_resume_and_deadlines_pass_while_every_handler_thread_is_busy(deploy, tmp_path):
    site, gate = deploy(LAYOVER_APPROVAL_DEADLINE_SECONDS=1), tmp_path / "gate"
    site.serve("--threads", "6")
    busy = site.start([call("charge", value=str(n), until=str(gate)) for n in range(8)])
    eventually(lambda: len(site.starts()) == 3)

    timed_out = site.turn_when(site.start(call("refund", value="r")), "completed")

    assert (timed_out["calls"][0]["result"]["outcome"], len(site.starts())) == ("timed out", 3)
    gate.touch()
    site.turn_when(busy, "completed")
    assert len(site.starts()) == 8


@pytest.mark.full
def test_after_fifty_turns_sigterm_finishes_the_handler_hands_back_the_turn_and_leaves_no_child(deploy, tmp_path):
    site, gate = deploy(LAYOVER_LEASE_SECONDS=600), tmp_path / "gate"
    server = site.serve()
    for session in [site.start(call("look", value=str(n))) for n in range(50)]:
        site.turn_when(session, "completed")
    charging = site.start(call("charge", value="a", until=str(gate)))
    thinking = site.start(lambda request: "Thought." if gate.exists() else Slow(300, "Lost."))
    eventually(lambda: site.starts("charge") and len(site.model.requests) == 102)
    family = descendants(server)

    server.terminate()
    eventually(lambda: "Warm shutdown" in site.log)
    gate.touch()

    assert server.wait(60) == 0
    assert not any(map(clis.is_running, family))
    site.serve()
    assert site.turn_when(thinking, "completed")["output"] == "Thought."
    assert site.turn_when(charging, "completed")["calls"][0]["result"]["output"] == "<a>"


def test_chunked_and_oversized_bodies_over_a_real_socket(deploy):
    site = deploy()
    site.serve()
    job = site.job(site.start(call("build", value="a")))
    body = json.dumps(envelope(job["call"], output="in pieces")).encode()

    for huge in (b" " * (5 * 2**20), iter([b" " * 2**20] * 5)):
        refusal = site.http.post(job["url"], content=huge)
        assert (refusal.status_code, "4 MiB" in refusal.json()["error"]) == (413, True)
    with socket.create_connection(("127.0.0.1", site.port)) as raw:
        raw.sendall(b"POST /eve/v1/callback/x HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999999\r\n\r\n")
        assert "4 MiB" in json.loads(raw.makefile("rb").read().partition(b"\r\n\r\n")[2])["error"]
    assert site.http.post(job["url"], content=iter([body[:9], body[9:]])).json()["verdict"] == "accepted"


def test_the_demo_check_passes_and_can_fail(deploy, tmp_path):
    site = deploy(LAYOVER_PUBLIC_URL="")

    passed = site.run(*LAYOVER, "demo", "--check")
    failed = site.run(*LAYOVER, "demo", "--check", COPILOT_CLI_PATH=str(clis.tampered(tmp_path, "protocol", 4)))

    assert (passed.returncode, "the model is scripted" in passed.stdout) == (0, True), passed.stderr
    assert (failed.returncode, "supports protocols 2 to 3" in failed.stderr) == (1, True)


def test_the_demos_login_and_curl_line_work(deploy):
    site = deploy(LAYOVER_PUBLIC_URL="")
    site.spawn(*LAYOVER, "demo", "--port", str(site.port))
    curl = eventually(lambda: re.search(r"^curl .*$", site.log, re.MULTILINE))[0]

    site.log_in(*(re.search(rf"{field}: (\S+)", site.log)[1] for field in ("Username", "Password")))

    for page in ("", "session/", "runtime/", "pendingcall/", "rejectedevent/"):
        assert "the model is scripted" in site.http.get(f"/admin/sessions_app/{page}").text
    assert site.http.get("/static/admin/css/base.css").status_code == 200
    assert json.loads(site.run("sh", "-c", curl).stdout) == {"ok": True, "verdict": "accepted"}


def test_a_port_in_use_and_a_worker_without_a_public_url_are_explained(deploy):
    site = deploy(LAYOVER_PUBLIC_URL="")

    with socket.create_server(("127.0.0.1", site.port)):
        assert "Try another --port" in site.run(*LAYOVER, "serve", "--port", str(site.port)).stderr
    assert "LAYOVER_PUBLIC_URL" in site.run(*LAYOVER, "check").stderr
    assert site.worker().wait(60) == 1
    assert "LAYOVER_PUBLIC_URL" in site.log


def test_a_mistyped_variable_is_named_and_a_strangers_is_not(deploy):
    theirs = {"LAYOVER_PORT": "tcp://10.0.0.1:80", "LAYOVER_SERVICE_HOST": "10.0.0.1", "LAYOVER_TOKEN": "a"}

    done = deploy().run(*LAYOVER, "check", LAYOVER_LEASE_SECOND="5", LAYOVER_TIMEZONE="UTC", **theirs)

    assert re.findall(r"Did you mean (\w+)", done.stderr) == ["LAYOVER_LEASE_SECONDS", "LAYOVER_TIME_ZONE"]
    assert done.returncode == 0


def test_the_version_is_layovers_own(deploy):
    assert deploy().manage("--version").startswith(f"Layover {metadata.version('layover')}, on Django ")
