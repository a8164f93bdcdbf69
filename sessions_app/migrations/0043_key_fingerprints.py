from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("sessions_app", "0042_constraints_and_no_database_defaults")]

    operations = [migrations.AddField("session", "key_fingerprints", models.TextField(blank=True))]
