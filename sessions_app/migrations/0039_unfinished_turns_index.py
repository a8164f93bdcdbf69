from importlib import import_module

from django.db import migrations, models

AddIndexWithoutLock = import_module("sessions_app.migrations.0029_owner_and_usage_indexes").AddIndexWithoutLock


class Migration(migrations.Migration):
    atomic = False

    dependencies = [
        ("sessions_app", "0038_call_unfit_version"),
    ]

    operations = [
        AddIndexWithoutLock(
            model_name="turn",
            index=models.Index(
                condition=models.Q(("state__in", ["failed", "cancelled"])),
                fields=["session", "state"],
                name="layover_turn_unfinished",
            ),
        ),
    ]
