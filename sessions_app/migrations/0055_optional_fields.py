"""Lets optional fields be blank, as `full_clean` expects, and stores an absent JSON value as NULL."""

from typing import Any

from django.db import migrations
from django.db.models import TextField, Value
from django.db.models.functions import NullIf

from sessions_app.models.fields import ExactJSONField

from ._batches import in_batches


class AllowBlank(migrations.operations.base.Operation):
    """Sets `blank` on each field that may be null or empty. No table changes."""

    def state_forwards(self, app_label: str, state: Any) -> None:
        changed = [key for key in state.models if key[0] == app_label]
        for fields in (state.models[key].fields for key in changed):
            for name, field in fields.items():
                if field.null or field.default in (dict, list) or name == "prompt":
                    fields[name] = field.clone()
                    fields[name].blank = True
        state.reload_models(changed)

    def database_forwards(self, *arguments: Any, **options: Any) -> None:
        pass

    database_backwards = database_forwards


def store_nulls(apps: Any, schema_editor: Any) -> None:
    for model in apps.get_app_config("sessions_app").get_models():
        names = [field.name for field in model._meta.local_fields if isinstance(field, ExactJSONField) and field.null]
        if nulls := {name: NullIf(name, Value("null"), output_field=TextField()) for name in names}:
            rows = model.objects.using(schema_editor.connection.alias)
            in_batches(str(model._meta.verbose_name_plural), rows, lambda batch, nulls=nulls: batch.update(**nulls))  # type: ignore[misc]


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("sessions_app", "0054_replaced_turns")]
    operations = [AllowBlank(), migrations.RunPython(store_nulls, migrations.RunPython.noop)]
