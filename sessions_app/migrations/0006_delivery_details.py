from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0005_delegation_state"),
    ]

    operations = [
        migrations.AddField(
            model_name="delivery",
            name="hint",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
        migrations.AddField(
            model_name="delivery",
            name="ok",
            field=models.BooleanField(null=True),
        ),
    ]
