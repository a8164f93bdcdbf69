"""Adds the codes of failures, and gives the stored failures codes from their text, which is all that they have."""

import re
from collections import defaultdict
from typing import Any

from django.db import migrations, models

from sdk_bridge.error_codes import fingerprint, join_code

BATCH = 500
CODED = [
    ("Turn", "error", "error_code", {}),
    ("Session", "last_error", "last_error_code", {}),
    ("Hook", "last_error", "last_error_code", {}),
    ("Runtime", "refusal", "refusal_code", {"server": None}),
]
GAVE_UP = re.compile(r"^Gave up after (\d+ attempts: |waiting .{1,20} \(OUTAGE_SECONDS\)\. )")
PROVIDER = re.compile(r"(?:Agent \S+: )?The provider (\S+) ")
STATUS = re.compile(r"answered HTTP (\d{3})")
STARTS = {
    "OUTPUT_SCHEMA_NOT_FULFILLED": "output_schema",
    "The turn reached the limit of": "max_steps",
    "The Copilot runtime reported": "runtime:protocol",
    "its worker died or froze": "worker_died",
    "Its worker died or froze": "worker_died",
    "It did not return in": "too_slow",
}


def code_for(error: str) -> str:
    """Return the code that such a failure gets now or, if its text does not tell that, one for texts like it."""
    error = GAVE_UP.sub("", error)
    if known := next((code for start, code in STARTS.items() if error.startswith(start)), None):
        return known
    status = found[1] if (found := STATUS.search(error)) else ""
    if not (provider := PROVIDER.match(error)):
        return join_code("message", status, fingerprint(error))
    if "Add credit or quota to the account" in error:
        return join_code("provider", provider[1], "no_quota")
    return join_code("provider", provider[1], status, fingerprint(error))


def fill_codes(apps: Any, schema_editor: Any) -> None:
    for model, text, code, which in CODED:
        rows = apps.get_model("sessions_app", model).objects.using(schema_editor.connection.alias)
        failed = rows.filter(**which).exclude(**{text: ""}).order_by("pk").values_list("pk", text)
        batch = list(failed[:BATCH])
        while batch:
            keys = defaultdict(list)
            for key, error in batch:
                keys[code_for(error)].append(key)
            for value, alike in keys.items():
                rows.filter(pk__in=alike).update(**{code: value})
            batch = list(failed.filter(pk__gt=batch[-1][0])[:BATCH])


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0047_attachment_text"),
    ]

    operations = [
        migrations.AddField(model_name="hook", name="last_error_code", field=models.TextField(blank=True)),
        migrations.AddField(model_name="runtime", name="refusal_code", field=models.TextField(blank=True)),
        migrations.AddField(model_name="session", name="last_error_code", field=models.TextField(blank=True)),
        migrations.AddField(model_name="turn", name="error_code", field=models.TextField(blank=True)),
        migrations.RunPython(fill_codes, migrations.RunPython.noop),
    ]
