from django.db import migrations, models

import sessions_app.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0016_index_stored_sessions"),
    ]

    operations = [
        migrations.AddField(
            model_name="call",
            name="asked_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="call",
            name="decision",
            field=sessions_app.models.fields.ExactJSONField(null=True),
        ),
        migrations.AddField(
            model_name="call",
            name="sending",
            field=models.CharField(blank=True, db_default="", default="", max_length=16),
        ),
        migrations.AddField(
            model_name="call",
            name="variant",
            field=models.CharField(blank=True, db_default="", default="", max_length=16),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(
                condition=models.Q(("sending", "lost")), fields=["started_at"], name="layover_call_lost"
            ),
        ),
    ]
