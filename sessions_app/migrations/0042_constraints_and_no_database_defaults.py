"""Adds six foreign key constraints, and drops the defaults and NULLs that only older code needed."""

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0041_complete_search_index"),
    ]

    operations = [
        migrations.RemoveField(
            model_name="turn",
            name="is_searchable",
        ),
        migrations.AlterField(
            model_name="call",
            name="approver",
            field=models.CharField(default="staff", max_length=16),
        ),
        migrations.AlterField(
            model_name="call",
            name="arguments_changed",
            field=models.BooleanField(default=False),
        ),
        migrations.AlterField(
            model_name="call",
            name="key",
            field=models.CharField(blank=True, max_length=255),
        ),
        migrations.AlterField(
            model_name="call",
            name="last_error",
            field=models.TextField(blank=True),
        ),
        migrations.AlterField(
            model_name="call",
            name="put_offs",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AlterField(
            model_name="call",
            name="sending",
            field=models.CharField(blank=True, max_length=16),
        ),
        migrations.AlterField(
            model_name="call",
            name="tool_idempotent",
            field=models.BooleanField(default=False),
        ),
        migrations.AlterField(
            model_name="call",
            name="tool_kind",
            field=models.CharField(blank=True, max_length=16),
        ),
        migrations.AlterField(
            model_name="call",
            name="unfit_version",
            field=models.TextField(blank=True),
        ),
        migrations.AlterField(
            model_name="call",
            name="variant",
            field=models.CharField(blank=True, max_length=16),
        ),
        migrations.AlterField(
            model_name="caller",
            name="protocol_name",
            field=models.CharField(max_length=16),
        ),
        migrations.AlterField(
            model_name="caller",
            name="session_name",
            field=models.TextField(blank=True),
        ),
        migrations.AlterField(
            model_name="delegation",
            name="state",
            field=models.CharField(
                choices=[("unsent", "Unsent"), ("started", "Started"), ("ending", "Ending"), ("ended", "Ended")],
                default="unsent",
                max_length=16,
            ),
        ),
        migrations.AlterField(
            model_name="delivery",
            name="hint",
            field=models.TextField(blank=True),
        ),
        migrations.AlterField(
            model_name="delivery",
            name="key",
            field=models.CharField(blank=True, max_length=255),
        ),
        migrations.AlterField(
            model_name="hook",
            name="call",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="sessions_app.call"
            ),
        ),
        migrations.AlterField(
            model_name="hook",
            name="session",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="hooks",
                to="sessions_app.session",
            ),
        ),
        migrations.AlterField(
            model_name="hook",
            name="turn",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="+", to="sessions_app.turn"
            ),
        ),
        migrations.AlterField(
            model_name="metadatavalue",
            name="session",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="metadata_values", to="sessions_app.session"
            ),
        ),
        migrations.AlterField(
            model_name="outboundcallback",
            name="for_subscribers",
            field=models.BooleanField(default=False),
        ),
        migrations.AlterField(
            model_name="outboundcallback",
            name="protocol_name",
            field=models.CharField(max_length=16),
        ),
        migrations.AlterField(
            model_name="peer",
            name="capabilities",
            field=models.TextField(blank=True),
        ),
        migrations.AlterField(
            model_name="peer",
            name="failure",
            field=models.TextField(blank=True),
        ),
        migrations.AlterField(
            model_name="peer",
            name="protocol_name",
            field=models.CharField(max_length=16),
        ),
        migrations.AlterField(
            model_name="searchentry",
            name="call",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="sessions_app.call"
            ),
        ),
        migrations.AlterField(
            model_name="searchentry",
            name="session",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="+", to="sessions_app.session"
            ),
        ),
        migrations.AlterField(
            model_name="session",
            name="outage_provider",
            field=models.TextField(blank=True),
        ),
        migrations.AlterField(
            model_name="session",
            name="remote_id",
            field=models.TextField(blank=True),
        ),
        migrations.AlterField(
            model_name="session",
            name="runtime_deaths",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AlterField(
            model_name="session",
            name="unfit_version",
            field=models.TextField(blank=True),
        ),
        migrations.AlterField(
            model_name="turn",
            name="before_model",
            field=models.BooleanField(default=False),
        ),
        migrations.AlterField(
            model_name="turn",
            name="is_refused",
            field=models.BooleanField(default=False),
        ),
        migrations.AlterField(
            model_name="worker",
            name="agents",
            field=models.JSONField(default=dict),
        ),
        migrations.AlterField(
            model_name="worker",
            name="busy",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AlterField(
            model_name="worker",
            name="is_full",
            field=models.BooleanField(default=False),
        ),
        migrations.AlterField(
            model_name="worker",
            name="tasks",
            field=models.JSONField(default=list),
        ),
        migrations.AlterField(
            model_name="worker",
            name="threads",
            field=models.PositiveIntegerField(default=0),
        ),
    ]
