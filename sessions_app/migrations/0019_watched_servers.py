import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import sessions_app.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0018_remote_id"),
    ]

    operations = [
        migrations.CreateModel(
            name="WatchedServer",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("due_at", models.DateTimeField(null=True)),
                ("woken_at", models.DateTimeField(null=True)),
                ("lease_until", models.DateTimeField(null=True)),
                ("fence", models.PositiveBigIntegerField(default=0)),
                ("attempts", models.PositiveIntegerField(default=0)),
                ("name", models.CharField(max_length=64, unique=True)),
                ("address", models.TextField()),
                ("steer", models.BooleanField(default=False)),
                ("reads_unloaded", models.BooleanField(default=False)),
                ("takes_answers", models.BooleanField(default=False)),
                ("heard_at", models.DateTimeField(null=True)),
                ("trouble", models.CharField(blank=True, max_length=16)),
                ("failure", models.TextField(blank=True)),
                ("failing_since", models.DateTimeField(null=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="WatchedSession",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("remote_id", models.TextField()),
                ("listed_at", models.DateTimeField(null=True)),
                ("last_event_id", models.TextField(blank=True)),
                ("last_event_at", models.DateTimeField(null=True)),
                ("pruned_until", models.DateTimeField(null=True)),
                ("ending", sessions_app.models.fields.ExactJSONField(default=dict)),
                ("presence", models.CharField(blank=True, max_length=16)),
                ("unloaded_at", models.DateTimeField(null=True)),
                ("has_unread", models.BooleanField(default=False)),
                ("failures", models.PositiveIntegerField(default=0)),
                ("failure", models.TextField(blank=True)),
                ("due_at", models.DateTimeField(null=True)),
                ("aborts", sessions_app.models.fields.ExactJSONField(default=dict)),
                ("sent_message_id", models.TextField(blank=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AlterField(
            model_name="terminalevent",
            name="source",
            field=models.CharField(
                choices=[
                    ("handler", "Handler"),
                    ("callback", "Callback"),
                    ("poll", "Poll"),
                    ("operator", "Operator"),
                    ("rule", "Rule"),
                    ("deadline", "Deadline"),
                    ("cancel", "Cancel"),
                    ("server", "Server"),
                ],
                max_length=16,
            ),
        ),
        migrations.AddField(
            model_name="watchedserver",
            name="runtime",
            field=models.OneToOneField(
                on_delete=django.db.models.deletion.PROTECT, related_name="server", to="sessions_app.runtime"
            ),
        ),
        migrations.AddField(
            model_name="watchedsession",
            name="server",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="sessions",
                to="sessions_app.watchedserver",
            ),
        ),
        migrations.AddField(
            model_name="watchedsession",
            name="session",
            field=models.OneToOneField(
                db_constraint=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="watch",
                to="sessions_app.session",
            ),
        ),
        migrations.AddIndex(
            model_name="watchedsession",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)), fields=["server"], name="layover_watched_due"
            ),
        ),
        migrations.AddIndex(
            model_name="watchedsession",
            index=models.Index(
                condition=models.Q(("failures__gt", 0)), fields=["server"], name="layover_watched_failing"
            ),
        ),
        migrations.AddIndex(
            model_name="watchedsession",
            index=models.Index(
                condition=models.Q(("has_unread", True)), fields=["server"], name="layover_watched_unread"
            ),
        ),
        migrations.AddConstraint(
            model_name="watchedsession",
            constraint=models.UniqueConstraint(fields=("server", "remote_id"), name="layover_watched_once"),
        ),
    ]
