"""The rows that each release stored, and loading them into that release's schema on either database."""

import json
from datetime import datetime
from pathlib import Path

from django.core.management.color import no_style
from django.db import connection, models, transaction
from django.db.migrations.loader import MigrationLoader
from django.utils import timezone

PORT = 18471  # the callback URLs in the rows name it
GO_ON = "go-on"  # a handler that waits for this file is running when its worker is killed
BY_A_SERVERS_CLOCK = {"listed_at", "last_event_at"}  # they match the stored journal of a watched session


def file_of(release):
    return Path(__file__).with_name(f"release-{release}.json")


def stored(release):
    return json.loads(file_of(release).read_text())


def load(release, migration):
    """Insert a release's rows. Times move by the file's age, so that no deadline passes because it grows old."""
    database = stored(release)
    age = timezone.now() - datetime.fromisoformat(database["written_at"])
    released = MigrationLoader(connection).project_state(("sessions_app", migration)).apps
    with transaction.atomic(), connection.cursor() as cursor:
        for row in database["rows"]:
            model = released.get_model(row["model"])
            given = {model._meta.pk.name: row["pk"], **row["fields"]}
            fields = model._meta.concrete_fields
            model.objects.create(**{field.attname: _value(field, given[field.name], age) for field in fields})
        for statement in connection.ops.sequence_reset_sql(no_style(), released.get_models()):
            cursor.execute(statement)


def _value(field, given, age):
    value = field.to_python(given)
    moves = isinstance(field, models.DateTimeField) and field.name not in BY_A_SERVERS_CLOCK
    return value + age if value and moves else value
