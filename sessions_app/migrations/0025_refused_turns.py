from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0024_owner"),
    ]

    operations = [
        migrations.AddField(
            model_name="turn",
            name="is_refused",
            field=models.BooleanField(db_default=False, default=False),
        ),
    ]
