from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0010_changed_arguments"),
    ]

    operations = [
        migrations.AddField(
            model_name="outboundcallback",
            name="protocol_name",
            field=models.CharField(db_default="eve", default="eve", max_length=16),
        ),
    ]
