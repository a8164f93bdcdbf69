from django.db import migrations, models

import sessions_app.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0019_watched_servers"),
    ]

    operations = [
        migrations.AlterModelOptions(
            name="call",
            options={
                "default_permissions": ["view"],
                "ordering": ["number"],
                "permissions": [
                    ("approve_call", "Can approve a call"),
                    ("deny_call", "Can deny a call"),
                    ("answer_call", "Can answer a question"),
                    ("resolve_call", "Can resolve a call, and see its callback URL"),
                    ("extend_call", "Can extend a call's deadline"),
                    ("retry_call", "Can retry a call whose outcome is unknown"),
                ],
            },
        ),
        migrations.AddField(
            model_name="call",
            name="choices",
            field=sessions_app.models.fields.ExactJSONField(null=True),
        ),
        migrations.AddField(
            model_name="call",
            name="key",
            field=models.CharField(blank=True, db_default="", default="", max_length=255),
        ),
        migrations.AddField(
            model_name="call",
            name="question",
            field=sessions_app.models.fields.ExactJSONField(null=True),
        ),
        migrations.AddField(
            model_name="call",
            name="wakes_at",
            field=models.DateTimeField(null=True),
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
                    ("timer", "Timer"),
                    ("event", "Event"),
                    ("agent", "Agent"),
                ],
                max_length=16,
            ),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(
                condition=models.Q(("key__gt", ""), models.Q(("state", "settled"), _negated=True)),
                fields=["key"],
                name="layover_call_key",
            ),
        ),
    ]
