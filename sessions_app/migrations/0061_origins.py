"""Gives each session and call an origin, and adds a table for what only a watched call has."""

from django.db import migrations, models
from django.db.models import Q

from sessions_app.models.fields import ExactJSONField

MODES = [("recorded", "Recorded"), ("steered", "Steered"), ("served", "Served")]


class Migration(migrations.Migration):
    dependencies = [("sessions_app", "0060_no_event_rows")]

    operations = [
        migrations.AddField("session", "origin", models.CharField(max_length=16, default="copilot")),
        migrations.AddField("call", "origin", models.CharField(max_length=16, default="copilot")),
        migrations.AddField("call", "is_superseded", models.BooleanField(default=False)),
        migrations.AlterField("call", "deadline", models.DateTimeField(null=True, blank=True)),
        migrations.CreateModel(
            "WatchedCall",
            [
                (
                    "call",
                    models.OneToOneField(
                        "sessions_app.call", models.CASCADE, primary_key=True, serialize=False, related_name="watched"
                    ),
                ),
                ("mode", models.CharField(max_length=16, choices=MODES)),
                ("asked_at", models.DateTimeField(null=True, blank=True)),
                ("announced_at", models.DateTimeField(null=True, blank=True)),
                ("decision", ExactJSONField(null=True, blank=True)),
                ("sending", models.CharField(max_length=16, choices=[("sent", "Sent"), ("lost", "Lost")], blank=True)),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["call"], condition=Q(sending="lost"), name="layover_watched_lost")],
            },
        ),
    ]
