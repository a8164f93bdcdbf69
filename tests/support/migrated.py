"""Copies of newly migrated databases. Migrating takes seconds, so it is done once for each state of the migrations."""

import hashlib
import sqlite3
import subprocess
from contextlib import closing
from functools import cache
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from .servers import program

ROOT = Path(__file__).parents[2]
COPIES = ROOT / ".cache/databases"


def fill(database, name, prepare):
    """Fill a PostgreSQL URL, or a SQLite file's path, from the copy of this name. With no copy yet, `prepare` does."""
    is_postgres = isinstance(database, str)
    dump, load = (_dump_postgres, _load_postgres) if is_postgres else (_dump_sqlite, _load_sqlite)
    copy = COPIES / f"{name}-{_digest()}.{'sql' if is_postgres else 'sqlite3'}"
    with FileLock(f"{copy}.lock"):
        if not copy.exists():
            prepare()
            (partial := Path(f"{copy}.partial")).write_bytes(dump(database))
            partial.rename(copy)
            return
    load(database, copy.read_bytes())


@cache
def _digest():
    """A digest of all that a new database depends on."""
    files = [*sorted((ROOT / "sessions_app/migrations").glob("*.py")), ROOT / "tests/support/deployment.py"]
    versions = f"{version('django')} {version('djangorestframework')}".encode()
    return hashlib.sha256(b"".join([versions, *(file.read_bytes() for file in files)])).hexdigest()[:16]


def _dump_postgres(url):
    return subprocess.check_output([program("pg_dump"), url])


def _load_postgres(url, dump):
    command = [program("psql"), "--no-psqlrc", "--single-transaction", "--set=ON_ERROR_STOP=1", url]
    subprocess.run(command, input=dump, stdout=subprocess.DEVNULL, check=True)


def _dump_sqlite(path):
    with closing(sqlite3.connect(path)) as database:
        return database.serialize()


def _load_sqlite(path, dump):
    path.parent.mkdir(mode=0o700, exist_ok=True)
    path.write_bytes(dump)
