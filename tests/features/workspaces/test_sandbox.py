"""A command stays in its folder, with every approval given."""

import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from django import conf
from django.core import checks

from sdk_bridge.copilot.confinement import machine
from sdk_bridge.copilot.runtime import Runtime
from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import Sandbox
from sessions_app.management import diagnosis
from sessions_app.management.agent_trial import DiagnosisFailed
from sessions_app.origins.copilot.supervisor import NetworkMode
from tests.support import clis
from tests.support.coding import bash, coder, own_folder, results
from tests.support.repositories import write
from tests.support.shop import skip_back_off

SECRET = "a-secret-of-the-site"
FETCH = "python3 -c \"import urllib.request as u; print(u.urlopen('{}', timeout=5).read().decode())\" 2>&1 | tail -1"


@pytest.fixture
def site(tmp_path, settings, monkeypatch):
    """A project's folder, with its secrets and its data in it."""
    folder = write(tmp_path / "site", dict.fromkeys([".env", "var/data/secret_key", "var/db.sqlite3"], SECRET))
    settings.BASE_DIR = write(folder, {"README": "plain"})
    monkeypatch.setenv("LAYOVER_HOME", str(folder / "var/data"))
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": folder / "var/db.sqlite3"}
    monkeypatch.setattr(conf.settings, "DATABASES", {**settings.DATABASES, "other": database})
    return folder


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.hits += 1
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"reached")

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.hits, server.url = 0, f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_command_reads_no_secret_no_other_session_and_no_environment(layover, site, settings, supervisor):
    other = layover.run(
        coder(), bash(f"echo {SECRET} | tee mine ~/.netrc $TMPDIR/t /tmp/t; echo $HOME $TMPDIR"), "Done."
    )
    theirs = [own_folder(other), *results(layover)[0].split()[1:], supervisor.running[0].runtime.process.folder]
    places = " ".join(map(str, [site, *theirs, settings.DATABASES["default"]["NAME"], "~ $TMPDIR /tmp/t"]))
    others = f"cat /proc/{os.getpid()}/environ /proc/1/environ; ls {Path(__file__)} /etc/shadow /etc/environment"

    layover.run(
        coder(),
        bash(f"grep -rsl -e a-secret-of-th[e] -e SQLit[e] {places} --exclude=events.jsonl"),
        bash(others),
        "Done.",
    )

    found, seen = results(layover)
    assert found == "" and "=" not in seen and seen.count("No such file") == 4


@pytest.mark.parametrize("opened", ["as the working folder", "to read"])
def test_the_sites_data_stays_hidden_in_a_folder_that_is_opened(layover, site, opened):
    fields = {"sandbox": Sandbox(read=[site])} if opened == "to read" else {"working_folder": lambda session: site}
    uncover = f"cd {site}; umount .env var/data var/db.sqlite3; mv var moved; cp -r var/* $TMPDIR; true"
    search = f"grep -rs secret-of {site} $TMPDIR; cat {site}/README"
    tools = [call("view", path=str(site / name)) for name in (".env", "var/data/secret_key", "var/db.sqlite3")]
    tools.append(call("grep", pattern="secret-of|plain", paths=str(site), output_mode="content"))

    turn = layover.run(coder(**fields), bash(uncover), bash(search), *tools, "Done.")

    assert results(layover)[1] == "plain" and "Search a folder below it" in results(layover)[-1]
    assert SECRET not in layover.model.requests[-1].text
    assert (site / "var/db.sqlite3").read_text() == SECRET and not turn.session.changed_files()


def test_a_command_writes_only_in_its_folder_and_has_no_privileges(layover, tmp_path):
    tools = write(tmp_path / "tools", {"file": "x"})
    writes = "; ".join(f"touch {path}/x" for path in (tools, "/usr/bin", "/etc", "/", sys.prefix + "/lib"))
    remount = f"mount -o remount,bind,rw {tools}; echo y > {tools}/file; grep CapEff /proc/self/status"

    layover.run(
        coder(sandbox=Sandbox(read=[tools])), bash(writes), bash(remount), bash("touch x ~/x $TMPDIR/x"), "Done."
    )

    refused, privileges, allowed = results(layover)
    assert (refused.count("Read-only file system"), allowed) == (5, "")
    assert f"CapEff:\t{0:016}" in privileges and (tools / "file").read_text() == "x"


def test_home_and_temp_last_on_one_worker_and_are_never_out_of_date(layover, disks):
    turn = layover.run(coder(), bash("echo 1 | tee ~/f $TMPDIR/f"), bash("cat ~/f $TMPDIR/f"), "Done.")
    assert results(layover)[-1] == "1\n1"
    disks.use("b")
    layover.run(turn.session, bash("echo 2 | tee ~/f $TMPDIR/f"), "Done.")
    disks.use("a")

    layover.run(turn.session, bash("cat ~/f $TMPDIR/f"), "Done.")

    assert results(layover)[-1].count("No such file") == 2


def test_an_ordinary_build_works(layover):
    build = """
    printf '#include <stdio.h>\\nint main() { puts("built"); }' > a.c && printf 'a: a.c\\n\\tcc -o a a.c' > Makefile
    make -s && ./a && git init -q && git add . && git commit -qm One && git log --format=%s
    python3 -m venv --without-pip v && v/bin/python -c '
import multiprocessing, socket, sqlite3, ssl, tempfile
multiprocessing.Lock(), tempfile.TemporaryFile()
socket.create_connection(("localhost", (server := socket.create_server(("127.0.0.1", 0))).getsockname()[1]))
print("ran")'
    """

    layover.run(coder(), bash(build), "Done.")

    assert results(layover) == ["built\nOne\nran"]


@pytest.mark.parametrize(("hosts", "hits"), [([], 0), (["example.com"], 0), (["*"], 0), (["127.0.0.1"], 1)])
def test_a_command_reaches_only_the_hosts_that_are_listed(layover, server, hosts, hits):
    direct = f"env -u http_proxy -u HTTP_PROXY -u all_proxy -u ALL_PROXY {FETCH.format(server.url)}"

    layover.run(coder(sandbox=Sandbox(hosts=hosts)), bash(FETCH.format(server.url)), bash(direct), "Done.")

    assert server.hits == hits and (results(layover)[0] == "reached") == bool(hits)
    assert "Connection refused" in results(layover)[1]


def test_a_command_gets_neither_the_workers_proxy_password_nor_its_github_token(layover, supervisor, monkeypatch):
    supervisor.stop()
    monkeypatch.setenv("HTTPS_PROXY", f"http://user:{SECRET}@127.0.0.1:9")
    monkeypatch.setattr(NetworkMode, "start", lambda reach: Runtime(clis.cli(), github_token=SECRET, gateway=True))

    layover.run(coder(), bash("cat /proc/*/environ /proc/*/cmdline | grep -ac 'secret-of-th[e]'"), "Done.")

    supervisor.stop()
    assert results(layover) == ["0"]


class TestWhereCommandsCannotBeConfined:
    @pytest.fixture
    def lacking(self, monkeypatch):
        def lacking(packages):
            monkeypatch.setattr(machine, "_passed", set())
            monkeypatch.setattr(machine, packages, {"no-such-program": "some-package"})

        return lacking

    @pytest.mark.parametrize("version", clis.OLD, indirect=True)
    def test_an_old_cli_runs_none_and_nobody_is_asked(self, layover, tmp_path, version):
        turn = layover.run(coder(), bash(f"touch {tmp_path}/ran"), "Done.")

        assert turn.state == "failed" and "COPILOT_CLI_PATH" in turn.error and "sandbox=False" in turn.error
        assert not turn.calls.exists() and not (tmp_path / "ran").exists()

    def test_an_approved_one_waits_for_a_retry_and_other_tools_work(self, layover, lacking, monkeypatch):
        turn = layover.run(coder(approval_rule=None), bash("echo ran"), "Done.")
        lacking("PACKAGES")
        engine.approve(turn.calls.get())

        turn = layover.resume(turn)
        assert turn.state == "failed" and "Install some-package" in turn.error and not turn.calls.get().started_at
        assert layover.run(coder(), call("glob", pattern="*"), "Done.").state == "completed"

        monkeypatch.undo()
        engine.retry_turn(turn)
        skip_back_off(layover)
        assert (layover.resume(turn).state, results(layover)) == ("completed", ["ran"])

    @pytest.mark.no_runtime
    @pytest.mark.parametrize(
        ("packages", "sandbox", "warns"),
        [
            ("PACKAGES", True, True),
            ("PACKAGES", False, False),
            ("NETWORK_PACKAGES", True, False),
            ("NETWORK_PACKAGES", Sandbox(hosts=["example.com"]), True),
        ],
    )
    def test_check_says_what_to_install(self, layover, lacking, packages, sandbox, warns):
        lacking(packages)
        layover.use(coder(sandbox=sandbox))

        hints = [message.hint for message in checks.run_checks() if message.id == "layover.W008"]

        assert ["Install some-package" in hint and "sandbox=False" in hint for hint in hints] == [True] * warns

    def test_doctor_says_what_to_install(self, layover, lacking):
        (check,) = (check for name, check, _ in diagnosis._of_agent(coder(), None) if name == "sandbox of coder")
        assert "no network" in check()
        lacking("PACKAGES")

        with pytest.raises(DiagnosisFailed, match=r"Install some-package.*sandbox=False"):
            check()

    def test_a_bubblewrap_that_may_make_no_namespace_is_quoted(self, tmp_path, monkeypatch):
        write(tmp_path, {"bwrap": "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1"})
        (tmp_path / "bwrap").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

        assert "uid map: Permission denied" in machine.why_unconfined(with_network=False)


@pytest.mark.parametrize("hosts", [[], ["*"]])
@pytest.mark.no_runtime
def test_check_says_that_web_fetch_needs_hosts_beside_commands(layover, hosts):
    layover.use(coder(builtin_tools=["bash", "web_fetch"], sandbox=Sandbox(hosts=hosts)))

    assert ("layover.W010" in [message.id for message in checks.run_checks()]) == (not hosts)


@pytest.mark.no_runtime
@pytest.mark.parametrize(
    ("sandbox", "words"),
    [
        (Sandbox(env=lambda: {"A": "b"}), "`env` cannot be called with one argument"),
        (Sandbox(not_secret="BRANCH"), "`not_secret` must be a list"),
        (Sandbox(read=["/no/such/folder"]), "/no/such/folder among its sandbox's `read` does not exist"),
        (Sandbox(hosts=["example.com", "127.0.0.1"]), "127.0.0.1 among its sandbox's `hosts` opens every port"),
    ],
)
def test_check_names_a_mistake_in_a_sandbox(layover, sandbox, words):
    layover.use(coder(sandbox=sandbox))

    assert [words in each.msg for each in checks.run_checks() if "sandbox" in each.msg or "env" in each.msg] == [True]
