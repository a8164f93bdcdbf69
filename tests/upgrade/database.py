"""The stored rows, and loading them into the released schema on either database."""

import json
from datetime import datetime
from pathlib import Path

from django.core.management.color import no_style
from django.db import connection, models, transaction
from django.db.migrations.loader import MigrationLoader
from django.utils import timezone

FILE = Path(__file__).with_name("release-1.json")
MIGRATION = "0001_initial"
PORT = 18471  # the callback URLs in the rows name it


def stored():
    return json.loads(FILE.read_text())


def load():
    """Every time moves by the file's age, so that no deadline passes because the file grows old."""
    database = stored()
    age = timezone.now() - datetime.fromisoformat(database["written_at"])
    released = MigrationLoader(connection).project_state(("sessions_app", MIGRATION)).apps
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
    return value + age if value and isinstance(field, models.DateTimeField) else value
