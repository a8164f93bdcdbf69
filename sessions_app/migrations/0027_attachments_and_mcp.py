import uuid

import django.db.models.deletion
from django.db import migrations, models

import sessions_app.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0026_approver"),
    ]

    operations = [
        migrations.CreateModel(
            name="MCPListing",
            fields=[
                ("key", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("agent", models.CharField(max_length=64)),
                ("name", models.CharField(max_length=64)),
                ("tools", sessions_app.models.fields.ExactJSONField(null=True)),
                ("asked_at", models.DateTimeField(db_index=True)),
                ("failure", models.TextField(blank=True)),
                ("failing_since", models.DateTimeField(null=True)),
                ("lacking", models.TextField(blank=True)),
                ("change", models.TextField(blank=True)),
                ("changed_at", models.DateTimeField(null=True)),
                (
                    "session",
                    models.ForeignKey(
                        db_constraint=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="sessions_app.session",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="StoredAttachment",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("number", models.PositiveSmallIntegerField()),
                ("name", models.TextField()),
                ("media_type", models.TextField()),
                ("form", models.CharField(blank=True, max_length=32)),
                ("size", models.PositiveIntegerField()),
                ("content", models.BinaryField()),
            ],
            options={
                "verbose_name": "attachment",
                "ordering": ["number"],
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="storedattachment",
            name="call",
            field=models.ForeignKey(
                db_constraint=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="attachments",
                to="sessions_app.call",
            ),
        ),
        migrations.AddField(
            model_name="storedattachment",
            name="session",
            field=models.ForeignKey(
                db_constraint=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="sessions_app.session",
            ),
        ),
        migrations.AddField(
            model_name="storedattachment",
            name="turn",
            field=models.ForeignKey(
                db_constraint=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="attachments",
                to="sessions_app.turn",
            ),
        ),
        migrations.AddConstraint(
            model_name="storedattachment",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("call__isnull", False), ("turn", None)),
                    models.Q(("call", None), ("turn__isnull", False)),
                    _connector="OR",
                ),
                name="layover_attachment_place",
            ),
        ),
    ]
