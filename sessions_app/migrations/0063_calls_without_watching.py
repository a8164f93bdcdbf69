"""Drops the columns of a call that only watching needed."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("sessions_app", "0062_fill_origins")]

    operations = [
        migrations.RemoveIndex("call", "layover_call_lost"),
        *(migrations.RemoveField("call", name) for name in ("variant", "decision", "sending", "asked_at")),
        migrations.RemoveConstraint("call", "layover_one_call_per_request"),
        migrations.AddConstraint(
            "call",
            models.UniqueConstraint(
                fields=["request_id", "kind", "turn"],
                condition=models.Q(is_superseded=False),
                name="layover_one_call_per_request",
            ),
        ),
    ]
