"""Drops the table of events, whose rows are now in the log and in batches."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("sessions_app", "0059_fill_log")]
    operations = [migrations.DeleteModel("Event")]
