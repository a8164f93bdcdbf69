from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0042_constraints_and_no_database_defaults"),
    ]

    operations = [
        migrations.AddField(
            model_name="call",
            name="tool_has_is_result",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="call",
            name="tool_shown",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="session",
            name="is_self_served",
            field=models.BooleanField(default=False),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(
                condition=models.Q(("key__gt", "")), fields=["key", "deadline"], name="layover_call_key_recent"
            ),
        ),
    ]
