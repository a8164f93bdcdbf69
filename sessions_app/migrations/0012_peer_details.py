from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0011_outbox_protocol"),
    ]

    operations = [
        migrations.AddField(
            model_name="peer",
            name="failed_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="peer",
            name="failing_since",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="peer",
            name="failure",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
        migrations.AddField(
            model_name="peer",
            name="protocol_name",
            field=models.CharField(db_default="eve", default="eve", max_length=16),
        ),
    ]
