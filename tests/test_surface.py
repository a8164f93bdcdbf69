"""The public names and signatures. A line of `surface.txt` goes only with an upgrade step in the changelog."""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest
from celery import current_app
from django.apps import apps
from django.core.management import BaseCommand, get_commands, load_command_class
from django.dispatch import Signal

from sdk_bridge.testing import ScriptedModel
from sessions_app import admin, agents, engine, signals, testing, urls
from sessions_app.api.metrics import Figures
from sessions_app.conf import Options
from sessions_app.models import Call, Delivery, FolderNotice, Session, StoredAttachment, Turn
from sessions_app.models.changed_file import ChangedFile
from sessions_app.models.messages import Message, ToolUse
from sessions_app.models.usage import Usage
from sessions_app.testing.harness import Harness

pytestmark = pytest.mark.usefixtures("db")  # the metrics are read from it

SOURCE = Path(urls.__file__).parent
DOCS = Path(__file__).parent.with_name("docs")
DJANGOS_FLAGS = {flag for action in BaseCommand().create_parser("", "")._actions for flag in action.option_strings}
PROPERTIES = {
    agents.ToolContext: ["idempotency_key"],
    testing.ModelRequest: ["messages", "text", "results", "tools", "files"],
}


def callable_lines(name, thing):
    yield name
    if inspect.isfunction(thing) or dataclasses.is_dataclass(thing) or thing is agents.Attachment:
        for position, each in enumerate(inspect.signature(thing).parameters.values()):
            place = "" if each.kind == each.KEYWORD_ONLY else f" at {position}"
            yield f"{name}({each.name}{'' if each.default is each.empty else f'={each.default!r}'}){place}"


def python_lines():
    for module in (agents, engine, testing):
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            yield from callable_lines(path, thing)
            yield from (f"{path}.{each}" for each in PROPERTIES.get(thing, ()) if hasattr(thing, each))
            if inspect.isclass(thing) and issubclass(thing, Exception):
                yield from (f"{path}({base.__name__}) as a base" for base in thing.__bases__)
    yield from (f"signal {name}" for name, value in vars(signals).items() if isinstance(value, Signal))


def fixture_lines():
    for name in ("run", "resume", "use", "work", "sweep", "answer", "deliver", "pass_time"):
        yield from callable_lines(f"fixture layover.{name}", getattr(Harness, name))
    yield from callable_lines("fixture layover.model.script", ScriptedModel.script)
    with ScriptedModel() as model:
        yield from (f"fixture layover.model.{name}" for name in ("requests", "strict", "window") if name in vars(model))


def row_lines():
    """The attributes that the reference's table names, if the rows have them."""
    reference = (DOCS / "reference.md").read_text()
    for model in (Session, Turn, Call, ChangedFile):
        cell = re.search(rf"^\| {model.__name__} \|(.*)", reference, re.MULTILINE)[1]
        yield from (f"row {model.__name__}.{name}" for name in re.findall(r"`(\w+)`", cell) if hasattr(model, name))
    for value in (Usage, Message, ToolUse):
        yield from (f"row {value.__name__}.{field.name}" for field in dataclasses.fields(value))
    yield from (
        f"row file.{name}"
        for name in ("id", "name", "media_type", "size", "data", "left_out", "guessed_encoding")
        if hasattr(StoredAttachment, name)
    )
    yield from callable_lines("row Session.objects.with_metadata", type(Session.objects.all()).with_metadata)
    for model, field in (
        (Turn, "state"),
        (Call, "kind"),
        (Call, "state"),
        (Delivery, "verdict"),
        (FolderNotice, "code"),
    ):
        yield from (f"value {model.__name__}.{field} {value}" for value, _ in model._meta.get_field(field).choices)


def setting_lines():
    yield from (f"setting {name}" for name in Options.model_fields)
    site = "".join(path.read_text() for path in (*SOURCE.glob("site/*.py"), SOURCE / "conf.py"))
    yield from (f"variable {name}" for name in re.findall(r'(?:environ\.get|env\.list)\("([A-Z_]+)"', site))


def commands():
    """Yield each command's name, with its own arguments."""
    for name, app in get_commands().items():
        if app.startswith("sessions_app"):
            actions = load_command_class(app, name).create_parser("layover", name)._actions
            yield name, [each for each in actions if not DJANGOS_FLAGS.issuperset(each.option_strings or [each.dest])]


def command_lines():
    for name, arguments in commands():
        yield f"command {name}"
        yield from (f"command {name} {flag}" for each in arguments for flag in each.option_strings or [each.dest])


def task_lines():
    for name, task in current_app.tasks.items():
        if name.startswith("layover."):
            yield from callable_lines(f"task {name}", task.run)


def route_lines():
    for route in (each for each in urls.urlpatterns if each.name):
        yield f"route {route.name} {route.pattern}"
        view = route.callback.view_class
        for method in (name.upper() for name in ("get", "post") if hasattr(view, name)):
            yield f"route {route.name} {method} needs {getattr(view, 'needs', {}).get(method, 'no permission')}"


def permission_lines():
    for model in apps.get_app_config("sessions_app").get_models():
        meta = model._meta
        yield from (f"permission {verb}_{meta.model_name}" for verb in meta.default_permissions)
        yield from (f"permission {codename}" for codename, _ in meta.permissions)


def admin_lines():
    yield f"function sessions_app.admin.register({', '.join(inspect.signature(admin.register).parameters)})"


def metric_lines():
    for family in Figures().collect():
        yield f"metric {re.sub('_(bucket|gcount|gsum)$', '', family.name)}"
        for sample in family.samples:
            yield f"metric {sample.name}({', '.join(f'{label}={value}' for label, value in sample.labels.items())})"


def surface():
    parts = [python_lines, fixture_lines, row_lines, setting_lines, command_lines, task_lines]
    parts += [route_lines, permission_lines, admin_lines, metric_lines]
    return {line for part in parts for line in part()}


def test_the_public_surface_is_the_recorded_one():
    recorded, found = set(Path(__file__).with_name("surface.txt").read_text().splitlines()), set(surface())

    assert recorded - found == set(), "These are gone or changed, which breaks users' programs."
    assert found - recorded == set(), "These are new. Document them, and add them to surface.txt."
