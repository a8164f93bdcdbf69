from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0017_watched_calls"),
    ]

    operations = [
        migrations.AddField(
            model_name="session",
            name="remote_id",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(
                condition=models.Q(("remote_id__gt", "")), fields=["remote_id"], name="layover_session_remote"
            ),
        ),
    ]
