"""The tests' own database: a copy of a migrated one, which is emptied after each test that commits."""

from pathlib import Path

from django.core.management import call_command
from django.db import connection, connections, transaction

from . import migrated

UNCHANGING_TABLES = {"auth_permission", "django_content_type"}


def create(settings, postgres=None):
    """Point Django at a new database: on this server, or else the SQLite file of the settings."""
    if postgres:
        place = postgres.new_database()
        settings.update(ENGINE="django.db.backends.postgresql", NAME=place.rpartition("/")[2], USER="layover")
        settings.update(HOST="127.0.0.1", PORT=postgres.port, CONN_MAX_AGE=None, OPTIONS={})
    else:
        place = Path(settings["NAME"])
    connections["default"].close()
    del connections["default"]
    migrated.fill(place, "empty", lambda: call_command("migrate", verbosity=0))


def empty():
    """Delete every row but the permissions. Django's flush would make those again, and TRUNCATE is slow."""
    tables = sorted(set(connection.introspection.django_table_names()) - UNCHANGING_TABLES)
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(f"SELECT {', '.join(f'EXISTS (SELECT 1 FROM {table})' for table in tables)}")
        for table, has_rows in zip(tables, cursor.fetchone(), strict=True):
            if has_rows:
                cursor.execute(f"DELETE FROM {table}")
