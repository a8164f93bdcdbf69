"""Marks the stored calls that owners may go on seeing, and takes raw errors out of results for remote callers."""

from contextlib import suppress
from typing import Any

from django.db import migrations
from django.db.models import Exists, OuterRef, Q

from sessions_app.declarations import registry


def mark_shown_calls(apps: Any, schema_editor: Any) -> None:
    """A call is shown if its owner was to approve it or run it, or if this process declares its tool as `shown`."""
    calls = apps.get_model("sessions_app", "Call").objects.using(schema_editor.connection.alias)
    for_the_owner = calls.filter(turn=OuterRef("turn"), request_id=OuterRef("request_id"), approver="owner")
    owned = calls.filter(session__owner__isnull=False, parent=None)
    owned.filter(Q(kind="client") | Exists(for_the_owner)).update(tool_shown=True)
    for agent in registry.declared():
        names = []
        with suppress(Exception):  # a system check names a broken declaration
            names = [tool.name for tool in agent.described_tools() if tool.shown]
        owned.filter(session__agent=agent.name, name__in=names, builtin=False).update(tool_shown=True)


def hide_errors_from_callers(apps: Any, schema_editor: Any) -> None:
    """A result may be sent again at any time. Its turn keeps the whole error."""
    callbacks = apps.get_model("sessions_app", "OutboundCallback").objects.using(schema_editor.connection.alias)
    failed = callbacks.filter(turn__state="failed", turn__is_refused=False)
    for key, outcome in failed.values_list("pk", "outcome").iterator(200):
        if outcome and isinstance(outcome.get("output"), dict):
            output = outcome["output"] | {"message": "The turn failed."}
            callbacks.filter(pk=key).update(outcome=outcome | {"output": output})


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0043_shown_and_is_result"),
    ]

    operations = [
        migrations.RunPython(mark_shown_calls, migrations.RunPython.noop),
        migrations.RunPython(hide_errors_from_callers, migrations.RunPython.noop),
    ]
