"""Gives all durable work the same counters, and adds the `Job` table."""

import uuid
from typing import Any

import django.utils.timezone
from django.db import migrations, models
from django.db.models import Q

from sessions_app.models.fields import ExactJSONField


def added(model: str, *names: str) -> list[Any]:
    return [
        migrations.AddField(
            model, name, models.PositiveIntegerField(default=0) if name == "snoozes" else models.TextField(blank=True)
        )
        for name in names
    ]


def key_to(model: str, **options: Any) -> Any:
    return models.ForeignKey(f"sessions_app.{model}", models.CASCADE, **{"related_name": "+", **options})


class Migration(migrations.Migration):
    dependencies = [("sessions_app", "0055_optional_fields")]

    operations = [
        migrations.RenameField("session", "runtime_deaths", "snoozes"),
        migrations.RenameField("call", "put_offs", "snoozes"),
        migrations.RenameField("delegation", "polls", "snoozes"),
        migrations.RenameField("watchedserver", "failure", "last_error"),
        migrations.RenameField("watchedserver", "trouble", "last_error_code"),
        migrations.AlterField("watchedserver", "last_error_code", models.TextField(blank=True)),
        *added("call", "last_error_code"),
        *added("delegation", "last_error_code"),
        *added("watchedserver", "snoozes"),
        *added("outboundcallback", "snoozes", "last_error", "last_error_code"),
        *added("hunghandler", "snoozes", "last_error", "last_error_code"),
        migrations.AddField("terminalevent", "may_have_run", models.BooleanField(default=False)),
        migrations.CreateModel(
            "Job",
            [
                ("id", models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False, serialize=False)),
                *(
                    (name, models.DateTimeField(null=True, blank=True))
                    for name in ("due_at", "woken_at", "lease_until")
                ),
                ("fence", models.PositiveBigIntegerField(default=0)),
                *((name, models.PositiveIntegerField(default=0)) for name in ("attempts", "snoozes")),
                *((name, models.TextField(blank=True)) for name in ("last_error", "last_error_code")),
                ("task", models.CharField(max_length=64)),
                *((name, models.CharField(max_length=64, blank=True)) for name in ("name", "serial_key")),
                ("session", key_to("session", related_name="jobs", db_index=False)),
                ("turn", key_to("turn")),
                ("call", key_to("call", null=True, blank=True)),
                ("arguments", ExactJSONField(null=True, blank=True)),
                ("number", models.PositiveIntegerField()),
                ("has_run", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "ordering": ["number"],
                "abstract": False,
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["due_at"], condition=Q(due_at__isnull=False), name="lay_job_due"),
                    models.Index(fields=["lease_until"], condition=Q(lease_until__isnull=False), name="lay_job_leased"),
                    models.Index(
                        fields=["attempts"],
                        condition=Q(attempts__gte=4) | Q(attempts=3, lease_until=None) | Q(last_error_code="hanging"),
                        name="layover_job_failing",
                    ),
                ],
                "constraints": [models.UniqueConstraint(fields=["session", "number"], name="layover_job_number")],
            },
        ),
    ]
