from typing import Any

import django.db.models.deletion
from django.db import migrations, models

import sessions_app.models.fields


class AllowNoCall(migrations.AlterField):
    """Django would also drop and add the foreign key, which locks the calls and reads every delivery."""

    def database_forwards(self, app_label: str, schema_editor: Any, *states: Any) -> None:
        if schema_editor.connection.vendor == "postgresql":
            schema_editor.execute("ALTER TABLE sessions_app_delivery ALTER COLUMN call_id DROP NOT NULL")
        else:
            super().database_forwards(app_label, schema_editor, *states)


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0021_child_sessions"),
    ]

    operations = [
        migrations.CreateModel(
            name="KeyedEvent",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(max_length=255)),
                ("event_id", models.CharField(blank=True, max_length=255)),
                ("ok", models.BooleanField()),
                ("output", sessions_app.models.fields.ExactJSONField(null=True)),
                ("size", models.PositiveBigIntegerField()),
                ("actor", models.TextField(blank=True)),
                ("is_claimed", models.BooleanField()),
                ("is_owed", models.BooleanField()),
                ("expires_at", models.DateTimeField(db_index=True)),
            ],
            options={
                "ordering": ["id"],
                "default_permissions": (),
            },
        ),
        migrations.AlterModelOptions(
            name="delivery",
            options={
                "default_permissions": ["view"],
                "ordering": ["id"],
                "permissions": [("deliver_event", "Can send keyed events")],
                "verbose_name_plural": "deliveries",
            },
        ),
        migrations.AddField(
            model_name="delivery",
            name="key",
            field=models.CharField(blank=True, db_default="", default="", max_length=255),
        ),
        AllowNoCall(
            model_name="delivery",
            name="call",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="deliveries",
                to="sessions_app.call",
            ),
        ),
        migrations.AlterField(
            model_name="delivery",
            name="verdict",
            field=models.CharField(
                choices=[
                    ("accepted", "Accepted"),
                    ("duplicate", "Duplicate"),
                    ("conflict", "Conflict"),
                    ("late", "Late"),
                    ("rejected", "Rejected"),
                    ("held", "Held"),
                    ("noted", "Noted"),
                    ("early", "Early"),
                ],
                max_length=16,
            ),
        ),
        migrations.AddIndex(
            model_name="keyedevent",
            index=models.Index(
                condition=models.Q(("is_claimed", False)), fields=["key", "size"], name="layover_keyed_unclaimed"
            ),
        ),
        migrations.AddIndex(
            model_name="keyedevent",
            index=models.Index(condition=models.Q(("is_owed", True)), fields=["id"], name="layover_keyed_owed"),
        ),
        migrations.AddConstraint(
            model_name="keyedevent",
            constraint=models.UniqueConstraint(
                condition=models.Q(("event_id__gt", "")), fields=("key", "event_id"), name="layover_keyed_once"
            ),
        ),
        migrations.AddField(
            model_name="delivery",
            name="event",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="deliveries",
                to="sessions_app.keyedevent",
            ),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(
                condition=models.Q(("event__isnull", False)), fields=["event"], name="layover_delivery_event"
            ),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(condition=models.Q(("key__gt", "")), fields=["key"], name="layover_delivery_key"),
        ),
    ]
