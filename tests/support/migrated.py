"""Copies of a deployment's new database. Migrating takes seconds, so a test process does it once for each kind."""

import sqlite3
import subprocess
from contextlib import closing

from .servers import program

_dumps = {}


def fill(database, prepare):
    """`database` is a PostgreSQL URL, or a SQLite file's path. `prepare` fills it, unless there is a copy."""
    dump, load = (_dump_postgres, _load_postgres) if isinstance(database, str) else (_dump_sqlite, _load_sqlite)
    if dump in _dumps:
        load(database, _dumps[dump])
    else:
        prepare()
        _dumps[dump] = dump(database)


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
