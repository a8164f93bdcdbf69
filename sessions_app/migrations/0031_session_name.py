from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0030_client_tools"),
    ]

    operations = [
        migrations.AddField(
            model_name="caller",
            name="session_name",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
    ]
