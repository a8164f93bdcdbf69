"""Stores what a model reads of each file, and what is left out of that, also for the files that are already stored.

Earlier releases took only UTF-8 for text. A file that they withheld stays so, as its model has been told.
"""

from typing import Any

from django.db import migrations, models

from sdk_bridge.providers.window import fair_share
from sessions_app.conf import options
from sessions_app.text.file_text import FileText

WITHHELD = "The model gets only its name, since it is no picture, PDF or UTF-8 text, and an earlier release stored it."


def fill(apps: Any, schema_editor: Any) -> None:
    files = apps.get_model("sessions_app", "StoredAttachment").objects.using(schema_editor.connection.alias).order_by()
    files.filter(form="").update(left_out=WITHHELD)
    for turn, call in list(files.filter(form="text").values_list("turn", "call").distinct()):
        together = list(files.filter(form="text", turn=turn, call=call))
        limit = fair_share([file.size for file in together], options().MAX_RESULT_BYTES)
        for file in together:
            text, gaps = FileText({"": bytes(file.content).decode("utf-8-sig")}).within(limit)
            left_out = f"The model gets only a part: {gaps[0]}." if gaps else ""
            files.filter(pk=file.pk).update(text=text, left_out=left_out)


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0046_key_fingerprints"),
    ]

    operations = [
        migrations.AddField("storedattachment", "text", models.TextField(blank=True)),
        migrations.AddField("storedattachment", "left_out", models.TextField(blank=True)),
        migrations.AddField("storedattachment", "guessed_encoding", models.CharField(blank=True, max_length=32)),
        migrations.RunPython(fill, migrations.RunPython.noop),
    ]
