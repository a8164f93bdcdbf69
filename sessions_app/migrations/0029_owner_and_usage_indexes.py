from typing import Any

from django.db import migrations, models


class AddIndexWithoutLock(migrations.AddIndex):
    """For large tables that are in use. A build that was interrupted leaves an index that has to go first."""

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        model = to_state.apps.get_model(app_label, self.model_name)
        if self.allow_migrate_model(schema_editor.connection.alias, model):
            concurrently = {"concurrently": True} if schema_editor.connection.vendor == "postgresql" else {}
            schema_editor.execute(f"DROP INDEX {'CONCURRENTLY' if concurrently else ''} IF EXISTS {self.index.name}")
            schema_editor.add_index(model, self.index, **concurrently)


class Migration(migrations.Migration):
    atomic = False

    dependencies = [
        ("sessions_app", "0028_cost"),
    ]

    operations = [
        AddIndexWithoutLock(
            model_name="session",
            index=models.Index(
                condition=models.Q(("owner__isnull", False)),
                fields=["owner", "-created_at", "-id"],
                name="layover_session_owner",
            ),
        ),
        AddIndexWithoutLock(
            model_name="event",
            index=models.Index(
                condition=models.Q(("type", "assistant.usage")),
                fields=["created_at", "input_tokens", "output_tokens", "cost"],
                name="layover_usage_by_time",
            ),
        ),
        AddIndexWithoutLock(
            model_name="event",
            index=models.Index(
                condition=models.Q(("type", "assistant.usage")),
                fields=["session", "created_at", "input_tokens", "output_tokens", "cost"],
                name="layover_usage_by_session",
            ),
        ),
    ]
