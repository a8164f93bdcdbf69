import django.db.models.deletion
from django.db import migrations, models

import sessions_app.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0031_session_name"),
    ]

    operations = [
        migrations.AddField(
            model_name="delegation",
            name="status_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.CreateModel(
            name="ResultPiece",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("content", sessions_app.models.fields.ExactJSONField()),
                ("total", models.PositiveBigIntegerField()),
                (
                    "delegation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="pieces", to="sessions_app.delegation"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
                "default_permissions": (),
            },
        ),
    ]
