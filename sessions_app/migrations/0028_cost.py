from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0027_attachments_and_mcp"),
    ]

    operations = [
        migrations.AddField(
            model_name="event",
            name="cost",
            field=models.BigIntegerField(null=True),
        ),
    ]
