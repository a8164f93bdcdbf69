"""Makes each hook a row of the `Job` table, and marks the results whose outcome is unknown."""

from typing import Any

from django.db import migrations
from django.db.models import TextField
from django.db.models.functions import Cast

COPIED = ("id", "name", "session_id", "turn_id", "call_id", "number", "has_run", "created_at", "fence")
MAY_HAVE_RUN = '"The outcome is unknown, and the call may have taken effect.'


def copy_hooks(apps: Any, schema_editor: Any) -> None:
    """A hook that was running becomes due, since its worker has been stopped."""
    hooks, jobs = (apps.get_model("sessions_app", name).objects for name in ("Hook", "Job"))
    jobs.using(schema_editor.connection.alias).bulk_create(
        (
            jobs.model(
                **{name: getattr(hook, name) for name in COPIED},
                task="layover.run_hook",
                serial_key="hooks",
                arguments=hook.ending,
                attempts=hook.failures,
                due_at=hook.due_at or hook.lease_until,
                last_error=hook.last_error,
                last_error_code=hook.last_error_code,
            )
            for hook in hooks.using(schema_editor.connection.alias).iterator()
        ),
        batch_size=500,
    )


def mark_unknown_outcomes(apps: Any, schema_editor: Any) -> None:
    results = apps.get_model("sessions_app", "TerminalEvent").objects.using(schema_editor.connection.alias)
    failed = results.filter(ok=False, source="handler").alias(text=Cast("output", TextField()))
    failed.filter(text__startswith=MAY_HAVE_RUN).update(may_have_run=True)


class Migration(migrations.Migration):
    dependencies = [("sessions_app", "0056_one_shape_for_jobs")]

    operations = [
        migrations.RunPython(mark_unknown_outcomes, migrations.RunPython.noop),
        migrations.RunPython(copy_hooks, migrations.RunPython.noop),
        migrations.DeleteModel("Hook"),
        migrations.CreateModel(
            "Hook",
            [],
            options={
                "proxy": True,
                "default_permissions": (),
                "permissions": [("retry_hook", "Can run a failing hook again, or skip it")],
            },
            bases=("sessions_app.job",),
        ),
    ]
