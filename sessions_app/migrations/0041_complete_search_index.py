"""Mends what release 1's processes left while they ran on release 2's tables.

They stored turns without indexing them, and deleted sessions without their search entries and hooks.
"""

from collections import defaultdict
from typing import Any

from django.db import migrations
from django.db.models import Exists, OuterRef

from sessions_app.text.words import lines_of_words, metadata_digest, words_in

from ._batches import in_batches

BATCH = 200
UNCONSTRAINED = {"SearchEntry": ["session", "call"], "MetadataValue": ["session"], "Hook": ["session", "turn", "call"]}


def _rows(apps: Any, schema_editor: Any, model: str) -> Any:
    return apps.get_model("sessions_app", model).objects.using(schema_editor.connection.alias).order_by()


def delete_orphans(apps: Any, schema_editor: Any) -> None:
    for model, keys in UNCONSTRAINED.items():
        for key in keys:
            target = _rows(apps, schema_editor, key).filter(pk=OuterRef(key))
            _rows(apps, schema_editor, model).filter(~Exists(target), **{f"{key}__isnull": False}).delete()


def index_remaining_turns(apps: Any, schema_editor: Any) -> None:
    """Add only the words that a session lacks, since an earlier migration indexed most of these turns."""
    entries, values = _rows(apps, schema_editor, "SearchEntry"), _rows(apps, schema_editor, "MetadataValue")

    def index(turns: Any) -> None:
        batch = list(turns.select_related("session"))
        known = defaultdict[Any, set[str]](set)
        stored = entries.filter(session__in={turn.session_id for turn in batch}, call=None)
        for session_id, line in stored.values_list("session", "words").iterator(1000):
            known[session_id].update(line.split())
        new_entries, new_values = [], []
        for turn in batch:
            session = turn.session
            words = words_in(session.agent, session.metadata, turn.prompt, turn.output, turn.error)
            missing = [word for word in words if word not in known[session.pk]]
            known[session.pk].update(missing)
            new_entries += [entries.model(session=session, words=line) for line in lines_of_words(missing)]
            digests = (metadata_digest(*item) for item in session.metadata.items())
            new_values += [values.model(session=session, digest=digest) for digest in digests]
        entries.bulk_create(new_entries, batch_size=1000)
        values.bulk_create(new_values, batch_size=1000, ignore_conflicts=True)

    in_batches("turns", _rows(apps, schema_editor, "Turn").filter(is_searchable=False), index, BATCH)


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0040_complete_open_calls"),
    ]

    operations = [
        migrations.RunPython(delete_orphans, migrations.RunPython.noop),
        migrations.RunPython(index_remaining_turns, migrations.RunPython.noop),
    ]
