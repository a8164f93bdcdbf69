from typing import Any

from django.db import migrations, models


def give_delegations_their_states(apps: Any, schema_editor: Any) -> None:
    delegations = apps.get_model("sessions_app", "Delegation").objects.using(schema_editor.connection.alias)
    settled = delegations.filter(call__state="settled")
    delegations.exclude(call__state="settled").exclude(remote_session_id="").update(state="started")
    settled.filter(due_at=None, lease_until=None).update(state="ended")
    settled.exclude(state="ended").update(state="ending")


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0004_caller_protocol"),
    ]

    operations = [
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
        migrations.RunPython(give_delegations_their_states, migrations.RunPython.noop),
    ]
