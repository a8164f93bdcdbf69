"""Moves what only watching needs out of the calls, and replaces the values that stood for something else."""

from functools import partial
from typing import Any

from django.db import migrations
from django.db.models import TextField, Value
from django.db.models.functions import Cast, Replace

from ._batches import in_batches


def fill_origins(apps: Any, schema_editor: Any) -> None:
    def rows(model: str) -> Any:
        return apps.get_model("sessions_app", model).objects.using(schema_editor.connection.alias)

    in_batches("watched calls", rows("Call").filter(origin="copilot").exclude(variant=""), partial(_move, rows))
    rows("Session").exclude(remote_id="").update(origin="watched")
    rows("Checkpoint").filter(session__origin="watched").delete()  # each was empty, and only made its events count
    # Such a call had its own id in place of its request's. SQLite stores an id without hyphens.
    texts = (Cast(name, TextField()) for name in ("id", "request_id"))
    ours, requests = (Replace(text, Value("-"), Value(""), output_field=TextField()) for text in texts)
    rows("Call").alias(ours=ours).filter(state="settled", ours=requests).update(is_superseded=True)


def _move(rows: Any, calls: Any) -> None:
    rows("WatchedCall").bulk_create(
        rows("WatchedCall").model(
            call_id=call.pk,
            mode="recorded" if call.variant == "watched" else call.variant,
            announced_at=None if call.variant == "served" else call.started_at,
            **{name: getattr(call, name) for name in ("asked_at", "decision", "sending")},
        )
        for call in calls.defer("arguments")
    )
    calls.exclude(variant="served").update(deadline=None, started_at=None)
    calls.update(origin="watched")


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("sessions_app", "0061_origins")]
    operations = [migrations.RunPython(fill_origins, migrations.RunPython.noop)]
