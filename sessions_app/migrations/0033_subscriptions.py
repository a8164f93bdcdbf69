import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0032_result_pieces"),
    ]

    operations = [
        migrations.AddField(
            model_name="outboundcallback",
            name="for_subscribers",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.CreateModel(
            name="Subscription",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=255)),
                ("dialect", models.CharField(max_length=16)),
                ("url", models.TextField()),
                ("token", models.TextField(blank=True)),
                ("scheme", models.TextField(blank=True)),
                ("credentials", models.TextField(blank=True)),
                ("told", models.TextField(blank=True)),
                ("has_refused", models.BooleanField(default=False)),
                (
                    "callback",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="subscriptions",
                        to="sessions_app.outboundcallback",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("callback", "name"), name="layover_subscription_name")],
            },
        ),
    ]
