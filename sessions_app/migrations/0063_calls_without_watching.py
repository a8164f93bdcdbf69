"""Drops the columns of a call that only watching needed, and renames two others."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("sessions_app", "0062_fill_origins")]

    operations = [
        migrations.RemoveIndex("call", "layover_call_lost"),
        *(migrations.RemoveField("call", name) for name in ("variant", "decision", "sending", "asked_at")),
        migrations.RenameField("call", "late_result", "kept_result"),
        migrations.AlterField(
            "call",
            "parent",
            models.ForeignKey("sessions_app.call", models.CASCADE, null=True, blank=True, related_name="sub_calls"),
        ),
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
