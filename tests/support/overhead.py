"""Work that Django and Python would repeat for each test, and that no test needs."""

import gc

from django.core.management.color import no_style
from django.db import connection

UNCHANGING_TABLES = {"auth_permission", "django_content_type"}


def empty_tables(test):
    """In place of Django's flush after a test, which deletes the permissions too and then makes them all again."""
    tables = set(connection.introspection.django_table_names(only_existing=True)) - UNCHANGING_TABLES
    connection.ops.execute_sql_flush(connection.ops.sql_flush(no_style(), sorted(tables)))


def spare_imports_from_collection():
    """Or each full garbage collection goes through every module and every collected test."""
    gc.collect()
    gc.freeze()
