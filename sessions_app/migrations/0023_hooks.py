import uuid

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import sessions_app.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0022_keyed_events"),
    ]

    operations = [
        migrations.CreateModel(
            name="Hook",
            fields=[
                ("due_at", models.DateTimeField(null=True)),
                ("woken_at", models.DateTimeField(null=True)),
                ("lease_until", models.DateTimeField(null=True)),
                ("fence", models.PositiveBigIntegerField(default=0)),
                ("attempts", models.PositiveIntegerField(default=0)),
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("number", models.PositiveIntegerField()),
                ("name", models.CharField(max_length=16)),
                ("ending", sessions_app.models.fields.ExactJSONField(null=True)),
                ("has_run", models.BooleanField(default=False)),
                ("is_slow", models.BooleanField(default=False)),
                ("failures", models.PositiveIntegerField(default=0)),
                ("last_error", models.TextField(blank=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "ordering": ["number"],
                "permissions": [("retry_hook", "Can run a failing hook again, or skip it")],
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="hook",
            name="call",
            field=models.ForeignKey(
                db_constraint=False,
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="sessions_app.call",
            ),
        ),
        migrations.AddField(
            model_name="hook",
            name="session",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="hooks",
                to="sessions_app.session",
            ),
        ),
        migrations.AddField(
            model_name="hook",
            name="turn",
            field=models.ForeignKey(
                db_constraint=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="sessions_app.turn",
            ),
        ),
        migrations.AddIndex(
            model_name="hook",
            index=models.Index(condition=models.Q(("due_at__isnull", False)), fields=["due_at"], name="lay_hook_due"),
        ),
        migrations.AddIndex(
            model_name="hook",
            index=models.Index(
                condition=models.Q(("lease_until__isnull", False)), fields=["lease_until"], name="lay_hook_leased"
            ),
        ),
        migrations.AddIndex(
            model_name="hook",
            index=models.Index(
                condition=models.Q(("failures__gte", 3), ("is_slow", True), _connector="OR"),
                fields=["failures"],
                name="layover_hook_failing",
            ),
        ),
        migrations.AddConstraint(
            model_name="hook",
            constraint=models.UniqueConstraint(fields=("session", "number"), name="layover_hook_number"),
        ),
    ]
