from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0009_runtime_deaths"),
    ]

    operations = [
        migrations.AddField(
            model_name="call",
            name="arguments_changed",
            field=models.BooleanField(db_default=False, default=False),
        ),
    ]
