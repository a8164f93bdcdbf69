"""Real PostgreSQL and Redis servers on loopback, each in a scratch folder."""

import configparser
import os
import pwd
import re
import shutil
import signal
import subprocess
import tempfile
import threading
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from .network import free_port, is_listening
from .waiting import eventually

MANUAL = Path(__file__).parents[2] / "docs/capacity.md"


def program(name):
    debian = [*sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True), "/usr/sbin"]  # not on the PATH
    found = shutil.which(name, path=os.pathsep.join([*map(str, debian), os.environ["PATH"]]))
    assert found, f"{name} is not installed. `make test` or `make test-full` installs it."
    return found


class Service:
    stop_signal = signal.SIGKILL

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="layover-service-"))
        self.options = {}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(self.command(), cwd=self.folder, stdout=log, stderr=log, **self.options)
        eventually(lambda: self.is_ready() or self.process.poll() is not None, 120, what=type(self).__name__)
        assert self.process.poll() is None, (self.folder / "log").read_text()

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait(60)

    def is_ready(self):
        return is_listening(self.port)


class Redis(Service):
    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def command(self):
        return [program("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]


class Postgres(Service):
    stop_signal = signal.SIGQUIT  # an immediate shutdown, which the next start treats as a crash

    def __init__(self, *settings):
        super().__init__()
        self.settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "max_connections=200", *settings]
        if os.getuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self.options = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        initdb = [program("initdb"), "--no-sync", "-A", "trust", "-U", "layover", "-E", "UTF8", "--locale=C", "data"]
        subprocess.run(initdb, cwd=self.folder, check=True, capture_output=True, **self.options)

    def command(self):
        return [program("postgres"), "-D", "data", "-p", str(self.port), *(f"--{each}" for each in self.settings)]

    def url(self, database="postgres"):
        return f"postgres://layover@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"db_{uuid.uuid4().hex}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    @contextmanager
    def exhausted(self):
        """Other clients hold every spare connection, and take each one that comes free."""
        held, is_over = [], threading.Event()

        def take_all():
            with suppress(psycopg.OperationalError):
                while True:
                    held.append(psycopg.connect(self.url()))

        def keep_taking():
            while not is_over.wait(0.1):
                take_all()

        take_all()
        (taker := threading.Thread(target=keep_taking, daemon=True)).start()
        try:
            yield
        finally:
            is_over.set()
            taker.join()
            for connection in held:
                connection.close()

    def is_ready(self):
        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True


class PgBouncer(Service):
    """In transaction mode, with the settings that the manual gives."""

    def __init__(self, postgres):
        super().__init__()
        self.options = postgres.options
        [manual] = re.findall(r"(?s)```ini\n# /etc/pgbouncer/pgbouncer.ini\n(.*?)```", MANUAL.read_text())
        settings = configparser.ConfigParser()
        settings.read_string(manual)
        settings["databases"] = {"*": f"host=127.0.0.1 port={postgres.port}"}
        settings["pgbouncer"].update(listen_addr="127.0.0.1", listen_port=str(self.port), unix_socket_dir="")
        settings["pgbouncer"].update(auth_type="trust", auth_file="users")
        with (self.folder / "pgbouncer.ini").open("w") as file:
            settings.write(file)
        (self.folder / "users").write_text('"layover" ""\n')
        self.folder.chmod(0o755)

    def command(self):
        return [program("pgbouncer"), "pgbouncer.ini"]

    def url(self, database="postgres"):
        return f"postgres://layover@127.0.0.1:{self.port}/{database}?disable_server_side_cursors=true"
