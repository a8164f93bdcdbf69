from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="checkpoint",
            name="notes",
            field=models.BinaryField(null=True),
        ),
        migrations.AddField(
            model_name="session",
            name="outage_provider",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
        migrations.AddField(
            model_name="session",
            name="outage_since",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="turn",
            name="before_model",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(
                condition=models.Q(("outage_since__isnull", False)),
                fields=["outage_provider", "due_at"],
                name="layover_session_outage",
            ),
        ),
    ]
