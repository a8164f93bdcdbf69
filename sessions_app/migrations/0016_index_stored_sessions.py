"""Makes the stored sessions searchable. Each batch is a transaction, so it holds no lock and can be run again."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from django.db import migrations, transaction

from sessions_app.text.words import lines_of_words, metadata_digest

BATCH = 200
# New entries wait in a list that every search reads through, so it is kept short.
WORD_INDEX = """
CREATE INDEX IF NOT EXISTS layover_search_words ON sessions_app_searchentry
USING gin (array_to_tsvector(string_to_array(btrim(words), ' '))) WITH (gin_pending_list_limit = 256)
"""


def index_stored_sessions(apps: Any, schema_editor: Any) -> None:
    database = schema_editor.connection.alias

    def rows(model: str) -> Any:
        return apps.get_model("sessions_app", model).objects.using(database).order_by()

    entries, values = rows("SearchEntry"), rows("MetadataValue")
    sessions = rows("Session").order_by("pk").values_list("pk", "agent", "metadata")
    batch = list(sessions[:BATCH])
    while batch:
        ids = [session_id for session_id, _, _ in batch]
        new_entries = [
            entries.model(session_id=session_id, call_id=call_id, words=line)
            for session_id, call_id, texts in _texts(rows, batch, ids)
            for line in lines_of_words(texts)
        ]
        new_values = [
            values.model(session_id=session_id, digest=metadata_digest(*item))
            for session_id, _, metadata in batch
            for item in metadata.items()
        ]
        with transaction.atomic(database):
            entries.filter(session__in=ids).delete()
            entries.bulk_create(new_entries, batch_size=1000)
            values.bulk_create(new_values, batch_size=1000, ignore_conflicts=True)
        batch = list(sessions.filter(pk__gt=ids[-1])[:BATCH])
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute(WORD_INDEX)
        schema_editor.execute("ANALYZE sessions_app_searchentry, sessions_app_metadatavalue")


def _texts(rows: Any, batch: list[Any], ids: list[Any]) -> Iterator[tuple[Any, Any, Any]]:
    """Each with the id of its session, and of its call if it has one."""
    for session_id, *texts in batch:
        yield session_id, None, texts
    turns = rows("Turn").filter(session__in=ids).values_list("session", "prompt", "output", "error")
    for session_id, *texts in turns.iterator(100):
        yield session_id, None, texts
    calls = rows("Call").filter(session__in=ids).values_list("session", "pk", "name", "arguments")
    for session_id, call_id, *texts in calls.iterator(100):
        yield session_id, call_id, texts
    callbacks = rows("OutboundCallback").filter(turn__session__in=ids)
    for session_id, url, name in callbacks.values_list("turn__session", "url", "subagent_name"):
        yield session_id, None, [urlsplit(url).netloc.rpartition("@")[2], name]


class Migration(migrations.Migration):
    atomic = False

    dependencies = [
        ("sessions_app", "0015_search"),
    ]

    operations = [
        migrations.RunPython(index_stored_sessions, migrations.RunPython.noop),
    ]
