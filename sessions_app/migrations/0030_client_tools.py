from django.db import migrations

import sessions_app.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0029_owner_and_usage_indexes"),
    ]

    operations = [
        migrations.AddField(
            model_name="turn",
            name="client_tools",
            field=sessions_app.models.fields.ExactJSONField(null=True),
        ),
    ]
