"""Stores words by their turn, with the names of its files."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import django.db.models.deletion
from django.db import migrations, models

from sessions_app.text.words import lines_of_words, words_in

from ._batches import in_batches

BATCH = 200


def index_by_turn(apps: Any, schema_editor: Any) -> None:
    """Replace the entries that are no call's. A stored word that is found in no turn stays with its session."""

    def rows(model: str) -> Any:
        return apps.get_model("sessions_app", model).objects.using(schema_editor.connection.alias).order_by()

    def index(sessions: Any) -> None:
        entries, batch = rows("SearchEntry"), list(sessions.values_list("pk", "agent", "metadata"))
        ids = [session_id for session_id, _, _ in batch]
        stored, left = entries.filter(session__in=ids, call=None), defaultdict[Any, set[str]](set)
        for session_id, line in stored.values_list("session", "words").iterator(1000):
            left[session_id].update(line.split())
        new = []
        for session_id, turn_id, *texts in _texts(rows, ids):
            left[session_id].difference_update(words := words_in(texts))
            new += [entries.model(session_id=session_id, turn_id=turn_id, words=line) for line in lines_of_words(words)]
        for session_id, *texts in batch:
            lines = lines_of_words(texts, sorted(left[session_id]))
            new += [entries.model(session_id=session_id, words=line) for line in lines]
        stored.delete()
        entries.bulk_create(new, batch_size=1000)

    in_batches("sessions", rows("Session"), index, BATCH)


def _texts(rows: Any, ids: list[Any]) -> Iterator[tuple[Any, ...]]:
    """Yield a session's id, a turn's id, and some values of that turn."""
    turns, files = rows("Turn").filter(session__in=ids), rows("StoredAttachment").filter(session__in=ids)
    yield from turns.values_list("session", "pk", "prompt", "output", "error").iterator(100)
    yield from files.filter(call=None).values_list("session", "turn", "name")
    yield from files.filter(turn=None).values_list("session", "call__turn", "name")
    callbacks = rows("OutboundCallback").filter(turn__session__in=ids)
    for session_id, turn_id, url, name in callbacks.values_list("turn__session", "turn", "url", "subagent_name"):
        yield session_id, turn_id, urlsplit(url).netloc.rpartition("@")[2], name


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0048_error_codes"),
    ]

    operations = [
        migrations.AddField(
            model_name="searchentry",
            name="turn",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="sessions_app.turn",
            ),
        ),
        migrations.RunPython(index_by_turn, migrations.RunPython.noop),
    ]
