from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("sessions_app", "0045_mcp_state")]

    operations = [migrations.AddField("session", "key_fingerprints", models.TextField(blank=True))]
