"""Apart from the next two, since locking several tables at once could deadlock with a callback."""

from django.db import migrations, models

import sessions_app.models.call


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0002_gateway"),
    ]

    operations = [
        migrations.AddField(
            model_name="call",
            name="tool_idempotent",
            field=models.BooleanField(null=True),
        ),
        migrations.AddField(
            model_name="call",
            name="tool_kind",
            field=models.CharField(blank=True, db_default="", default="", max_length=16),
        ),
        migrations.AddField(
            model_name="call",
            name="tool_time_limit",
            field=models.DurationField(null=True),
        ),
        migrations.AlterField(
            model_name="call",
            name="kind",
            field=models.CharField(choices=sessions_app.models.call.kind_choices, max_length=16),
        ),
    ]
