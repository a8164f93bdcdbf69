"""The time that `migrate` takes on a large database of release 2."""

import tempfile
import time
from pathlib import Path

import psycopg

from tests.support.deployment import Deployment
from tests.support.servers import Postgres
from tests.upgrade.release_2 import LAST_MIGRATION

from .measure import Round
from .model import Model
from .table import row

PROMPT = '"Finish at once."'  # of a completed turn with one tool call, and 15 events
# The release's open calls need their agents, which nothing here runs.
DECLARED = {"LAYOVER_AGENTS": "tests.support.deployed_agents,tests.upgrade.agents"}
DECLARED |= {"A2A_URL": "http://127.0.0.1:9", "WATCHED_ADDRESS": "127.0.0.1:9", "WATCHED_TOKEN": "an-unused-token"}
OF_SESSION = "session_id = %(session)s"
COPIED = {
    "session": "id = %(session)s",
    **dict.fromkeys(["turn", "call", "checkpoint", "event", "searchentry", "metadatavalue"], OF_SESSION),
    "terminalevent": f"call_id IN (SELECT id FROM sessions_app_call WHERE {OF_SESSION})",
}
COLUMNS = "SELECT column_name, data_type FROM information_schema.columns WHERE table_name = %s AND is_identity = 'NO'"


def from_release_2(sizes):
    with Postgres() as postgres, Model(0) as model, tempfile.TemporaryDirectory(prefix="layover-bench-") as folder:
        settings = {"DATABASE_URL": postgres.url(), **DECLARED}
        with (
            Deployment(Path(folder), model, migration=LAST_MIGRATION, **settings) as site,
            psycopg.connect(postgres.url(), autocommit=True) as database,
        ):
            site.manage("shell", "-c", f"from tests.upgrade.database import load; load(2, {LAST_MIGRATION!r})")
            _copy_session(database, sizes.sessions)
            began = time.monotonic()
            site.manage("migrate")
            seconds = time.monotonic() - began
            logs = f"""
                SELECT count(*) FROM sessions_app_turn turn JOIN sessions_app_entry entry ON entry.turn_id = turn.id
                WHERE prompt = '{PROMPT}' GROUP BY turn.id
            """
            lengths = database.execute(logs).fetchall()
            assert len(lengths) == sizes.sessions + 1 and len(set(lengths)) == 1
    yield row(f"Migrating {sizes.sessions:,} sessions from release 2, s", [Round(seconds)])


def _copy_session(database, copies):
    [(session,)] = database.execute("SELECT session_id FROM sessions_app_turn WHERE prompt = %s", [PROMPT])
    database.execute("SET session_replication_role = replica")  # no checks of foreign keys
    for name, which in COPIED.items():
        columns = dict(database.execute(COLUMNS, [table := f"sessions_app_{name}"]).fetchall())
        names = ", ".join(f'"{column}"' for column in columns)
        values = ", ".join(
            f"md5({column}::text || n)::uuid" if kind == "uuid" else f'"{column}"' for column, kind in columns.items()
        )
        source = f"(SELECT * FROM {table} WHERE {which} ORDER BY 1) original, generate_series(1, {copies}) n"
        database.execute(
            f"INSERT INTO {table} ({names}) SELECT {values} FROM {source} ORDER BY n, original", {"session": session}
        )
    for statement in ("RESET session_replication_role", "VACUUM ANALYZE", "CHECKPOINT"):
        database.execute(statement)
