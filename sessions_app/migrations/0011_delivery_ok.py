from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0010_changed_arguments"),
    ]

    operations = [
        migrations.AddField(
            model_name="delivery",
            name="ok",
            field=models.BooleanField(null=True),
        ),
    ]
