"""What users' programs rely on. A line of `surface.txt` may be added, but never changed or removed."""

import dataclasses
import inspect
import re
from pathlib import Path

from django.apps import apps
from django.core.management import BaseCommand, get_commands, load_command_class
from django.dispatch import Signal

from sessions_app import agents, engine, signals, tasks, testing, urls
from sessions_app.conf import Options
from sessions_app.testing.harness import Harness

DJANGOS_FLAGS = {flag for action in BaseCommand().create_parser("", "")._actions for flag in action.option_strings}


def callable_lines(name, thing):
    yield name
    if inspect.isfunction(thing) or dataclasses.is_dataclass(thing):
        for position, each in enumerate(inspect.signature(thing).parameters.values()):
            place = "" if each.kind == each.KEYWORD_ONLY else f" at {position}"
            yield f"{name}({each.name}{'' if each.default is each.empty else f'={each.default!r}'}){place}"


def surface():
    for module in (agents, engine, testing):
        for name in module.__all__:
            yield from callable_lines(f"{module.__name__}.{name}", getattr(module, name))
    for name in ("run", "resume", "use", "work", "sweep"):
        yield from callable_lines(f"fixture layover.{name}", getattr(Harness, name))
    yield from (f"signal {name}" for name, value in vars(signals).items() if isinstance(value, Signal))
    yield from (f"setting {name}" for name in Options.model_fields)
    yield from (f"route {each.name} {each.pattern}" for each in urls.urlpatterns if each.name)
    yield from (f"task {name}" for name in tasks.VERBS if name in tasks.advance.app.tasks)
    for name, app in get_commands().items():
        if app.startswith("sessions_app"):
            command = load_command_class(app, name)
            actions = command.create_parser("layover", name)._actions
            flags = {flag for action in actions for flag in action.option_strings or [action.dest]}
            yield from (f"command {name} {flag}".strip() for flag in flags - DJANGOS_FLAGS | {""})
    for model in apps.get_app_config("sessions_app").get_models():
        meta = model._meta
        yield from (f"permission {verb}_{meta.model_name}" for verb in meta.default_permissions)
        yield from (f"permission {codename}" for codename, _ in meta.permissions)


def test_the_public_surface_is_the_recorded_one():
    recorded, found = set(Path(__file__).with_name("surface.txt").read_text().splitlines()), set(surface())

    assert recorded - found == set(), "These are gone or changed, which breaks users' programs."
    assert found - recorded == set(), "These are new. Document them, and add them to surface.txt."


def test_the_manual_names_every_setting_command_task_and_function():
    manual = "".join(page.read_text() for page in Path(__file__).parent.with_name("docs").glob("*.md"))
    lines = [line for line in surface() if not line.startswith(("route", "permission")) and "(" not in line]

    assert [line for line in lines if re.split("[ .]", line)[-1] not in manual] == []
