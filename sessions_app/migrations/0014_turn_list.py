from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0013_refused_runtime"),
    ]

    operations = [
        migrations.AddField(
            model_name="turn",
            name="is_searchable",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddIndex(
            model_name="turn",
            index=models.Index(fields=["-created_at", "-id"], name="layover_turn_newest"),
        ),
        migrations.AddIndex(
            model_name="turn",
            index=models.Index(fields=["state", "-created_at", "-id"], name="layover_turn_of_state"),
        ),
    ]
