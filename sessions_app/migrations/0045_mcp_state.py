import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0044_what_owners_and_callers_see"),
    ]

    operations = [
        migrations.AddField(
            model_name="call",
            name="lost_state_of",
            field=models.CharField(blank=True, max_length=64),
        ),
        migrations.CreateModel(
            name="MCPState",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=64)),
                ("connection", models.CharField(blank=True, max_length=32)),
                (
                    "session",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="sessions_app.session",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("session", "name"), name="layover_mcp_state")],
            },
        ),
    ]
