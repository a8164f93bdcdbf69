from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0006_delivery_details"),
    ]

    operations = [
        migrations.AddField(model_name="worker", name="agents", field=models.JSONField(null=True)),
        migrations.AddField(model_name="worker", name="tasks", field=models.JSONField(null=True)),
    ]
