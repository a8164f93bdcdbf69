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
                        choices=[
                            ("tool", "Tool"),
                            ("permission", "Permission"),
                            ("deferred", "Deferred"),
                            ("remote", "Remote"),
                        ],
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
                (
                    "parent",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="approvals",
                        to="sessions_app.call",
                    ),
                ),
            ],
            options={
                "ordering": ["number"],
                "permissions": [
                    ("approve_call", "Can approve a call"),
                    ("deny_call", "Can deny a call"),
                    ("resolve_call", "Can resolve a call, and see its callback URL"),
                    ("extend_call", "Can extend a call's deadline"),
                    ("retry_call", "Can retry a call whose outcome is unknown"),
                ],
                "abstract": False,
                "default_permissions": ["view"],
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
            ],
            options={
                "permissions": [
                    ("cancel_session", "Can cancel a session's turns"),
                    ("delegate_session", "Can delegate to served agents, as a remote caller"),
                ],
                "abstract": False,
                "default_permissions": ["add", "view"],
            },
        ),
        migrations.CreateModel(
            name="OutboundAttempt",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("dialect", models.CharField(max_length=16)),
                ("answer", models.TextField()),
                ("made_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "ordering": ["id"],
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
                ("output_schema", sessions_app.models.fields.ExactJSONField(null=True)),
                ("corrections", models.PositiveSmallIntegerField(default=0)),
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
            },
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
                            ("poll", "Poll"),
                            ("operator", "Operator"),
                            ("rule", "Rule"),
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
            ],
            options={
                "default_permissions": (),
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
            name="Worker",
            fields=[
                ("name", models.CharField(max_length=255, primary_key=True, serialize=False)),
                ("started_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("alive_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("took_work_at", models.DateTimeField(null=True)),
                ("stopped", models.BooleanField(default=False)),
            ],
            options={
                "ordering": ["stopped", "-alive_at"],
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Delegation",
            fields=[
                ("due_at", models.DateTimeField(null=True)),
                ("woken_at", models.DateTimeField(null=True)),
                ("lease_until", models.DateTimeField(null=True)),
                ("fence", models.PositiveBigIntegerField(default=0)),
                ("attempts", models.PositiveIntegerField(default=0)),
                (
                    "call",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="delegation",
                        serialize=False,
                        to="sessions_app.call",
                    ),
                ),
                ("remote_session_id", models.CharField(blank=True, db_index=True, max_length=255)),
                ("calls_back", models.BooleanField(default=False)),
                ("polls", models.PositiveIntegerField(default=0)),
                ("held", sessions_app.models.fields.ExactJSONField(null=True)),
                ("last_error", models.TextField(blank=True)),
            ],
            options={
                "abstract": False,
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
            name="Caller",
            fields=[
                (
                    "session",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="caller",
                        serialize=False,
                        to="sessions_app.session",
                    ),
                ),
                ("identity", models.TextField()),
                ("name", models.TextField()),
                ("protocol", models.PositiveSmallIntegerField()),
                ("dialects", models.JSONField()),
                ("ended_at", models.DateTimeField(null=True)),
            ],
            options={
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
            name="Checkpoint",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("fence", models.PositiveBigIntegerField()),
                ("piece", models.BinaryField()),
                ("resume_seconds", models.FloatField(null=True)),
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
                            ("held", "Held"),
                            ("noted", "Noted"),
                        ],
                        max_length=16,
                    ),
                ),
                ("reason", models.TextField(blank=True)),
                ("status", models.TextField(blank=True)),
                ("dialect", models.CharField(blank=True, max_length=16)),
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
            name="Notification",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("status", models.CharField(max_length=16)),
                ("type", models.TextField(blank=True)),
                ("data", sessions_app.models.fields.ExactJSONField(null=True)),
                ("received_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "call",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="notifications",
                        to="sessions_app.call",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="OutboundCallback",
            fields=[
                ("due_at", models.DateTimeField(null=True)),
                ("woken_at", models.DateTimeField(null=True)),
                ("lease_until", models.DateTimeField(null=True)),
                ("fence", models.PositiveBigIntegerField(default=0)),
                ("attempts", models.PositiveIntegerField(default=0)),
                (
                    "turn",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="outbound",
                        serialize=False,
                        to="sessions_app.turn",
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("waiting", "Waiting for the turn"),
                            ("sending", "Sending"),
                            ("delivered", "Delivered"),
                            ("refused", "Refused"),
                            ("given_up", "Given up"),
                        ],
                        default="waiting",
                        max_length=16,
                    ),
                ),
                ("url", models.TextField()),
                ("call_id", models.TextField(db_index=True)),
                ("subagent_name", models.TextField()),
                ("dialects", models.JSONField()),
                ("outcome", sessions_app.models.fields.ExactJSONField(null=True)),
                ("relayed", models.CharField(blank=True, max_length=16)),
                ("give_up_at", models.DateTimeField(null=True)),
                ("created_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
            ],
            options={
                "permissions": [("resend_outboundcallback", "Can send an outbound callback again")],
                "abstract": False,
                "default_permissions": ["view"],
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
        migrations.CreateModel(
            name="Peer",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=64)),
                ("url", models.TextField(verbose_name="URL")),
                ("protocol", models.PositiveSmallIntegerField(null=True)),
                ("calls_back", models.BooleanField(default=False)),
                ("refusal", models.TextField(blank=True)),
                ("heard_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "verbose_name": "remote agent",
                "default_permissions": ["view"],
                "constraints": [models.UniqueConstraint(fields=("name", "url"), name="layover_peer_address")],
            },
        ),
        migrations.AddField(
            model_name="session",
            name="runtime",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="sessions",
                to="sessions_app.runtime",
            ),
        ),
        migrations.AddConstraint(
            model_name="runtime",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("negotiated_protocol__isnull", False), ("refusal", "")),
                    models.Q(("negotiated_protocol", None), models.Q(("refusal", ""), _negated=True)),
                    _connector="OR",
                ),
                name="layover_runtime_negotiated_or_refused",
            ),
        ),
        migrations.AddField(
            model_name="terminalevent",
            name="call",
            field=models.OneToOneField(
                on_delete=django.db.models.deletion.CASCADE, related_name="terminal_event", to="sessions_app.call"
            ),
        ),
        migrations.AddField(
            model_name="delegation",
            name="peer",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="delegations",
                to="sessions_app.peer",
            ),
        ),
        migrations.AddIndex(
            model_name="checkpoint",
            index=models.Index(fields=["created_at"], name="layover_checkpoint_recent"),
        ),
        migrations.AddConstraint(
            model_name="checkpoint",
            constraint=models.UniqueConstraint(fields=("session", "fence"), name="layover_checkpoint_fence"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(fields=["-received_at", "-id"], name="layover_delivery_newest"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(fields=["verdict", "-received_at", "-id"], name="layover_delivery_verdict"),
        ),
        migrations.AddIndex(
            model_name="outboundcallback",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)), fields=["due_at"], name="lay_outboundcallback_due"
            ),
        ),
        migrations.AddIndex(
            model_name="outboundcallback",
            index=models.Index(
                condition=models.Q(("lease_until__isnull", False)),
                fields=["lease_until"],
                name="lay_outboundcallback_leased",
            ),
        ),
        migrations.AddIndex(
            model_name="outboundcallback",
            index=models.Index(fields=["state", "-created_at"], name="layover_outbound_state"),
        ),
        migrations.AddField(
            model_name="outboundattempt",
            name="callback",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="tries", to="sessions_app.outboundcallback"
            ),
        ),
        migrations.AddIndex(
            model_name="turn",
            index=models.Index(fields=["state", "ended_at"], name="layover_turn_by_state"),
        ),
        migrations.AddIndex(
            model_name="turn",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", False)), fields=["ended_at"], name="layover_turn_ended"
            ),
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
            index=models.Index(condition=models.Q(("due_at__isnull", False)), fields=["due_at"], name="lay_call_due"),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(
                condition=models.Q(("lease_until__isnull", False)), fields=["lease_until"], name="lay_call_leased"
            ),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(fields=["-created_at", "-id"], name="layover_call_newest"),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(
                condition=models.Q(("state", "settled"), _negated=True),
                fields=["deadline", "id"],
                name="layover_call_deadline",
            ),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(
                condition=models.Q(("state", "settled"), _negated=True),
                fields=["kind", "deadline"],
                name="layover_call_kind",
            ),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(
                condition=models.Q(("state", "unknown")), fields=["deadline"], name="layover_call_unknown"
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
        migrations.AddIndex(
            model_name="session",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)), fields=["due_at"], name="lay_session_due"
            ),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(
                condition=models.Q(("lease_until__isnull", False)), fields=["lease_until"], name="lay_session_leased"
            ),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(fields=["-created_at", "-id"], name="layover_session_newest"),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(fields=["agent", "-created_at", "-id"], name="layover_session_of_agent"),
        ),
        migrations.AddConstraint(
            model_name="session",
            constraint=models.UniqueConstraint(
                condition=models.Q(("idempotency_key", ""), _negated=True),
                fields=("agent", "idempotency_key"),
                name="layover_session_key",
            ),
        ),
        migrations.AddIndex(
            model_name="terminalevent",
            index=models.Index(
                condition=models.Q(("source", "poll")), fields=["-created_at"], name="layover_terminal_polled"
            ),
        ),
        migrations.AddIndex(
            model_name="delegation",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)), fields=["due_at"], name="lay_delegation_due"
            ),
        ),
        migrations.AddIndex(
            model_name="delegation",
            index=models.Index(
                condition=models.Q(("lease_until__isnull", False)), fields=["lease_until"], name="lay_delegation_leased"
            ),
        ),
    ]
