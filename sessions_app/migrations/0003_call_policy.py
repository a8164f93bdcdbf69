from typing import Any

from django.db import migrations, models

import sessions_app.models.call


def give_delegations_their_states(apps: Any, schema_editor: Any) -> None:
    delegations = apps.get_model("sessions_app", "Delegation").objects.using(schema_editor.connection.alias)
    settled = delegations.filter(call__state="settled")
    delegations.exclude(call__state="settled").exclude(remote_session_id="").update(state="started")
    settled.filter(due_at=None, lease_until=None).update(state="ended")
    settled.exclude(state="ended").update(state="ending")


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0002_gateway"),
    ]

    operations = [
        migrations.AddField(
            model_name="call",
            name="tool_idempotent",
            field=models.BooleanField(null=True),
        ),
        migrations.AddField(
            model_name="call",
            name="tool_kind",
            field=models.CharField(blank=True, db_default="", default="", max_length=16),
        ),
        migrations.AddField(
            model_name="call",
            name="tool_time_limit",
            field=models.DurationField(null=True),
        ),
        migrations.AddField(
            model_name="caller",
            name="protocol_name",
            field=models.CharField(db_default="eve", default="eve", max_length=16),
        ),
        migrations.AddField(
            model_name="delegation",
            name="state",
            field=models.CharField(
                choices=[("unsent", "Unsent"), ("started", "Started"), ("ending", "Ending"), ("ended", "Ended")],
                db_default="unsent",
                default="unsent",
                max_length=16,
            ),
        ),
        migrations.AddField(
            model_name="outboundcallback",
            name="protocol_name",
            field=models.CharField(db_default="eve", default="eve", max_length=16),
        ),
        migrations.AddField(
            model_name="peer",
            name="protocol_name",
            field=models.CharField(db_default="eve", default="eve", max_length=16),
        ),
        migrations.AlterField(
            model_name="call",
            name="kind",
            field=models.CharField(choices=sessions_app.models.call.kind_choices, max_length=16),
        ),
        migrations.RunPython(give_delegations_their_states, migrations.RunPython.noop),
    ]
