"""The manual has each public name in its proper place, and gives the real defaults and signatures."""

import inspect
import re
from datetime import timedelta

import pytest

from sessions_app import agents, engine
from sessions_app.conf import Options

from .test_surface import DOCS, commands, surface

REFERENCE = (DOCS / "reference.md").read_text()
# A line of the surface that starts so is explained in this section of the reference, or on these pages.
PLACES = {
    "setting ": "Settings",
    "variable ": "Settings",
    "task ": "Commands",
    "metric ": "Metrics",
    "signal ": "Python API",
    "sessions_app.engine.": "Python API",
    "sessions_app.agents.ToolContext.": ["tools"],
    "sessions_app.agents.": "Python API",
    "sessions_app.testing.": ["testing"],
    "fixture ": ["testing"],
    "row Usage.": ["usage"],
    "row Message.": ["answers"],
    "row ToolUse.": ["answers"],
    "row file.": ["files"],
    "value Delivery.": ["outside-jobs", "waits", "a2a"],
    "value FolderNotice.": "Routes",
    "row ": "Python API",
    "value ": "Python API",
}


def section(title):
    return REFERENCE.partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def rows(title):
    """The cells of each table row that begins with code."""
    return [line[2:-2].split(" | ") for line in section(title).splitlines() if line.startswith("| `")]


def names_in_code(text):
    return {name for _, code in re.findall(r"(?s)(```|`)(.+?)\1", text) for name in re.findall(r"\w+", code)}


def number_in(words):
    """Such as "20", "128,000" or "7 days", the last in seconds."""
    count, _, unit = words.replace(",", "").partition(" ")
    return timedelta(**{f"{unit.rstrip('s')}s": int(count)}).total_seconds() if unit else int(count)


@pytest.mark.usefixtures("db")  # the metrics are read from it
def test_every_public_name_is_shown_as_code_in_its_place():
    def is_shown(line):
        place = next(place for start, place in PLACES.items() if line.startswith(start))
        text = (
            section(place) if isinstance(place, str) else "".join((DOCS / f"{page}.md").read_text() for page in place)
        )
        return re.split("[ .]", line)[-1] in names_in_code(text.replace("_bucket`", "`"))

    lines = [line for line in surface() if "(" not in line and not line.startswith(("route", "permission", "command"))]

    assert sorted(line for line in lines if not is_shown(line)) == []


def test_each_setting_has_a_row_with_its_real_default():
    stated = {cells[0].strip("`"): cells[1] for cells in rows("Settings") if len(cells) == 3}
    defaults = {name: field.default for name, field in Options.model_fields.items()}
    numbers = {name: value for name, value in defaults.items() if isinstance(value, int | float)}

    assert stated.keys() == defaults.keys()
    assert {name: number_in(words) for name, words in stated.items() if words[0].isdigit()} == numbers
    assert [name for name, words in stated.items() if words.startswith("none") and defaults[name]] == []


def test_each_command_has_a_row_with_its_flags_and_their_defaults():
    stated = {cells[0].strip("`").split()[0]: cells for cells in rows("Commands")}
    stated["demo"][1] += stated["serve"][1]  # which it calls "the same"
    real = dict(commands())

    assert stated.keys() == real.keys()
    for name, arguments in real.items():
        usage, meaning = stated[name]
        flags = {flag for each in arguments for flag in each.option_strings or [each.dest.upper()]}
        assert set(re.findall(r"--[\w-]+|\b[A-Z]+\b", re.sub(r"(--[\w-]+) [^\]]+", r"\1", usage))) == flags
        assert [each.dest for each in arguments if each.default and str(each.default) not in usage + meaning] == []


def test_each_signature_has_the_real_parameters():
    things = {name: getattr(module, name) for module in (agents, engine) for name in module.__all__}
    found = re.findall(r"(?ms)(?:`|^)(\w+)\((.*?)\)(?:`|$)", section("Python API"))
    stated = {name: re.findall(r"(?:^|,)\s*(\w+)", parameters) for name, parameters in found if name in things}
    verbs = {name for name in engine.__all__ if inspect.isfunction(things[name])}

    assert stated.keys() == verbs | {"Agent", "CopilotServer", "Sandbox"}
    assert stated == {name: list(inspect.signature(things[name]).parameters) for name in stated}
