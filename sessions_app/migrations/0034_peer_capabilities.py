from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0033_subscriptions"),
    ]

    operations = [
        migrations.AddField(
            model_name="peer",
            name="capabilities",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
    ]
