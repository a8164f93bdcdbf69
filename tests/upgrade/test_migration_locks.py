"""Old web processes work while a migration runs. If it held one table and waited for another, they could deadlock."""

import json

import pytest

from tests.support.deployment import Deployment

pytestmark = pytest.mark.programs

MIGRATE = """
from tests.upgrade.test_migration_locks import print_locks
print_locks()
"""
TABLES = "SELECT array_agg(relid) FROM pg_stat_user_tables"
# Only workers write runtimes, and they are stopped. A foreign key to that table holds up no reader.
KEPT_FROM_THE_WEB = """
    SELECT DISTINCT relation::regclass::text FROM pg_locks
    WHERE pid = pg_backend_pid() AND relation = ANY(%s)
      AND (mode = 'AccessExclusiveLock'
           OR mode IN ('ShareLock', 'ShareRowExclusiveLock') AND relation != 'sessions_app_runtime'::regclass)
"""


def print_locks():
    from django.db import connection, transaction
    from django.db.migrations.executor import MigrationExecutor

    executor, locked = MigrationExecutor(connection), {}
    for migration, _ in executor.migration_plan(executor.loader.graph.leaf_nodes("sessions_app")):
        if not migration.atomic:  # it builds its index without such a lock
            MigrationExecutor(connection).migrate([("sessions_app", migration.name)])
            continue
        with transaction.atomic(), connection.cursor() as cursor:
            (tables,) = cursor.execute(TABLES).fetchone()
            MigrationExecutor(connection).migrate([("sessions_app", migration.name)])
            locked[migration.name] = [name for (name,) in cursor.execute(KEPT_FROM_THE_WEB, [tables])]
    print(json.dumps(locked))


def test_a_migration_locks_at_most_one_table_that_is_in_use(tmp_path, model, postgres):
    with Deployment(tmp_path, model, migration="0002", DATABASE_URL=postgres.new_database()) as site:
        locked = json.loads(site.manage("shell", "-v0", "-c", MIGRATE))

    assert locked["0003_call_policy"] == ["sessions_app_call"]
    assert {name: tables for name, tables in locked.items() if len(tables) > 1} == {}
