from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0008_hung_handler"),
    ]

    operations = [
        migrations.AddField(
            model_name="session",
            name="runtime_deaths",
            field=models.PositiveIntegerField(db_default=0, default=0),
        ),
    ]
