from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0003_call_policy"),
    ]

    operations = [
        migrations.AddField(
            model_name="caller",
            name="protocol_name",
            field=models.CharField(db_default="eve", default="eve", max_length=16),
        ),
    ]
