from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0025_refused_turns"),
    ]

    operations = [
        migrations.AddField(
            model_name="call",
            name="approver",
            field=models.CharField(db_default="staff", default="staff", max_length=16),
        ),
        migrations.AddField(
            model_name="call",
            name="last_error",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
        migrations.AddField(
            model_name="call",
            name="put_offs",
            field=models.PositiveIntegerField(db_default=0, default=0),
        ),
    ]
