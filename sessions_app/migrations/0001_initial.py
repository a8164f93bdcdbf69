import uuid

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import sessions_app.models.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Call",
            fields=[
                ("due_at", models.DateTimeField(null=True)),
                ("woken_at", models.DateTimeField(null=True)),
                ("lease_until", models.DateTimeField(null=True)),
                ("fence", models.PositiveBigIntegerField(default=0)),
                ("attempts", models.PositiveIntegerField(default=0)),
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("number", models.PositiveIntegerField()),
                (
                    "kind",
                    models.CharField(
                        choices=[("tool", "Tool"), ("permission", "Permission"), ("deferred", "Deferred")],
                        max_length=16,
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("running", "Running"),
                            ("unknown", "Outcome unknown"),
                            ("settled", "Settled"),
                        ],
                        default="pending",
                        max_length=16,
                    ),
                ),
                ("name", models.TextField()),
                ("arguments", sessions_app.models.fields.ExactJSONField(null=True)),
                ("builtin", models.BooleanField(default=False)),
                ("request_id", models.TextField()),
                ("tool_call_id", sessions_app.models.fields.ExactJSONField()),
                ("token", models.CharField(max_length=64, null=True, unique=True)),
                ("late_result", sessions_app.models.fields.ExactJSONField(null=True)),
                ("deadline", models.DateTimeField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("started_at", models.DateTimeField(null=True)),
                ("handed_over_at", models.DateTimeField(null=True)),
            ],
            options={
                "ordering": ["number"],
                "permissions": [
                    ("approve_call", "Can approve a call"),
                    ("deny_call", "Can deny a call"),
                    ("resolve_call", "Can resolve a call, and see its callback URL"),
                    ("retry_call", "Can retry a call whose outcome is unknown"),
                ],
                "abstract": False,
                "default_permissions": ["view"],
            },
        ),
        migrations.CreateModel(
            name="UnknownTokenCount",
            fields=[
                ("day", models.DateField(primary_key=True, serialize=False)),
                ("count", models.PositiveBigIntegerField(default=0)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="PendingCall",
            fields=[],
            options={
                "proxy": True,
                "default_permissions": ["view"],
                "indexes": [],
                "constraints": [],
            },
            bases=("sessions_app.call",),
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "verdict",
                    models.CharField(
                        choices=[
                            ("accepted", "Accepted"),
                            ("duplicate", "Duplicate"),
                            ("conflict", "Conflict"),
                            ("late", "Late"),
                            ("rejected", "Rejected"),
                        ],
                        max_length=16,
                    ),
                ),
                ("reason", models.TextField(blank=True)),
                ("status", models.TextField(blank=True)),
                ("body", models.TextField(blank=True)),
                ("size", models.PositiveBigIntegerField(default=0)),
                ("unrecorded", models.PositiveBigIntegerField(default=0)),
                ("received_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "call",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="deliveries", to="sessions_app.call"
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "deliveries",
                "ordering": ["id"],
                "default_permissions": ["view"],
            },
        ),
        migrations.CreateModel(
            name="RejectedEvent",
            fields=[],
            options={
                "proxy": True,
                "default_permissions": ["view"],
                "indexes": [],
                "constraints": [],
            },
            bases=("sessions_app.delivery",),
        ),
        migrations.CreateModel(
            name="Runtime",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("worker", models.TextField()),
                ("cli_version", models.TextField(blank=True, verbose_name="CLI version")),
                ("reported_protocol", sessions_app.models.fields.ExactJSONField(null=True)),
                ("negotiated_protocol", models.PositiveSmallIntegerField(null=True)),
                ("refusal", models.TextField(blank=True)),
                ("started_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "default_permissions": ["view"],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("negotiated_protocol__isnull", False), ("refusal", "")),
                            models.Q(("negotiated_protocol", None), models.Q(("refusal", ""), _negated=True)),
                            _connector="OR",
                        ),
                        name="layover_runtime_negotiated_or_refused",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Session",
            fields=[
                ("due_at", models.DateTimeField(null=True)),
                ("woken_at", models.DateTimeField(null=True)),
                ("lease_until", models.DateTimeField(null=True)),
                ("fence", models.PositiveBigIntegerField(default=0)),
                ("attempts", models.PositiveIntegerField(default=0)),
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("agent", models.CharField(max_length=64)),
                ("metadata", sessions_app.models.fields.ExactJSONField(default=dict)),
                ("idempotency_key", models.CharField(blank=True, max_length=255)),
                ("journal_size", models.PositiveBigIntegerField(default=0)),
                ("last_error", models.TextField(blank=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "runtime",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="sessions",
                        to="sessions_app.runtime",
                    ),
                ),
            ],
            options={
                "permissions": [("cancel_session", "Can cancel a session's turns")],
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Checkpoint",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("fence", models.PositiveBigIntegerField()),
                ("piece", models.BinaryField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "session",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="checkpoints",
                        to="sessions_app.session",
                    ),
                ),
            ],
            options={
                "ordering": ["fence"],
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="call",
            name="session",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="calls", to="sessions_app.session"
            ),
        ),
        migrations.CreateModel(
            name="TerminalEvent",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "source",
                    models.CharField(
                        choices=[
                            ("handler", "Handler"),
                            ("callback", "Callback"),
                            ("operator", "Operator"),
                            ("deadline", "Deadline"),
                            ("cancel", "Cancel"),
                        ],
                        max_length=16,
                    ),
                ),
                ("ok", models.BooleanField()),
                ("output", sessions_app.models.fields.ExactJSONField(null=True)),
                ("usage", models.JSONField(null=True)),
                ("actor", models.TextField(blank=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "call",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="terminal_event",
                        to="sessions_app.call",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Turn",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("number", models.PositiveIntegerField()),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("parked", "Parked"),
                            ("completed", "Completed"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="queued",
                        max_length=16,
                    ),
                ),
                ("idempotency_key", models.CharField(blank=True, max_length=255)),
                ("prompt", sessions_app.models.fields.ExactJSONField()),
                ("output", sessions_app.models.fields.ExactJSONField(null=True)),
                ("error", models.TextField(blank=True)),
                ("steps", models.PositiveIntegerField(default=0)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("started_at", models.DateTimeField(null=True)),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "session",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="turns",
                        to="sessions_app.session",
                    ),
                ),
            ],
            options={
                "ordering": ["number"],
                "permissions": [("retry_turn", "Can retry a failed turn")],
                "default_permissions": ["add", "view"],
            },
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("fence", models.PositiveBigIntegerField()),
                ("event_id", models.TextField()),
                ("type", models.TextField()),
                ("data", sessions_app.models.fields.ExactJSONField()),
                ("input_tokens", models.PositiveBigIntegerField(default=0)),
                ("output_tokens", models.PositiveBigIntegerField(default=0)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "session",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="events",
                        to="sessions_app.session",
                    ),
                ),
                (
                    "turn",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="events", to="sessions_app.turn"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="call",
            name="turn",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="calls",
                to="sessions_app.turn",
            ),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(fields=["verdict", "-id"], name="layover_delivery_verdict"),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)), fields=["due_at"], name="layover_session_due"
            ),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(
                condition=models.Q(("lease_until__isnull", False)),
                fields=["lease_until"],
                name="layover_session_leased",
            ),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(fields=["-created_at", "-id"], name="layover_session_newest"),
        ),
        migrations.AddConstraint(
            model_name="session",
            constraint=models.UniqueConstraint(
                condition=models.Q(("idempotency_key", ""), _negated=True),
                fields=("agent", "idempotency_key"),
                name="layover_session_key",
            ),
        ),
        migrations.AddConstraint(
            model_name="checkpoint",
            constraint=models.UniqueConstraint(fields=("session", "fence"), name="layover_checkpoint_fence"),
        ),
        migrations.AddConstraint(
            model_name="turn",
            constraint=models.UniqueConstraint(fields=("session", "number"), name="layover_turn_number"),
        ),
        migrations.AddConstraint(
            model_name="turn",
            constraint=models.UniqueConstraint(
                condition=models.Q(("state__in", ["running", "parked"])),
                fields=("session",),
                name="layover_one_turn_at_a_time",
            ),
        ),
        migrations.AddConstraint(
            model_name="turn",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("ended_at", None), ("state__in", ["queued", "running", "parked"])),
                    models.Q(("ended_at__isnull", False), ("state__in", ["completed", "failed", "cancelled"])),
                    _connector="OR",
                ),
                name="layover_turn_state",
            ),
        ),
        migrations.AddConstraint(
            model_name="event",
            constraint=models.UniqueConstraint(fields=("session", "event_id"), name="layover_event_once"),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)), fields=["due_at"], name="layover_call_due"
            ),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(
                condition=models.Q(("lease_until__isnull", False)), fields=["lease_until"], name="layover_call_leased"
            ),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(
                condition=models.Q(("state", "settled"), _negated=True),
                fields=["deadline"],
                name="layover_call_deadline",
            ),
        ),
        migrations.AddConstraint(
            model_name="call",
            constraint=models.UniqueConstraint(fields=("turn", "number"), name="layover_call_number"),
        ),
        migrations.AddConstraint(
            model_name="call",
            constraint=models.UniqueConstraint(
                fields=("request_id", "kind", "turn"), name="layover_one_call_per_request"
            ),
        ),
        migrations.AddConstraint(
            model_name="call",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("lease_until", None), ("state__in", ["pending", "unknown", "settled"])),
                    models.Q(("lease_until__isnull", False), ("state", "running")),
                    _connector="OR",
                ),
                name="layover_call_state",
            ),
        ),
    ]
