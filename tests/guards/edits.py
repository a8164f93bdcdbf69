"""Taking a guard out: an edit to its marked statement, or a migration that drops its constraint."""

import ast
from pathlib import Path

from django.apps import apps
from django.db.migrations.loader import MigrationLoader

from tests.support.points import point_named

from . import ROOT, stand_ins

MIGRATION = """
from django.db import migrations, models

class Migration(migrations.Migration):
    dependencies = [{leaf}]
    operations = [migrations.{operation}]
"""


def edit_for(name, guard):
    """The file to write, relative to the project, and its text without the guard."""
    if "constraint" in guard or "unique" in guard:
        [leaf] = MigrationLoader(None).graph.leaf_nodes("sessions_app")
        text = MIGRATION.format(leaf=leaf, operation=_operation(guard))
        return Path("sessions_app/migrations/9999_without_a_guard.py"), text
    point = point_named(name)
    lines = point.path.read_bytes().splitlines(keepends=True)
    try:
        changes = list(_changes(point.statement, guard))
    except AssertionError as error:
        raise AssertionError(f'The guard "{name}", at {point.path}:{point.statement.lineno}: {error}') from None
    for node, text in sorted(changes, key=lambda change: _position(change[0]), reverse=True):
        before, after = lines[node.lineno - 1][: node.col_offset], lines[node.end_lineno - 1][node.end_col_offset :]
        lines[node.lineno - 1 : node.end_lineno] = [before + text.encode() + after]
    return point.path.relative_to(ROOT), b"".join(lines).decode()


def _operation(guard):
    if name := guard.get("constraint"):
        models = apps.get_app_config("sessions_app").get_models()
        [model] = (each for each in models if name in [constraint.name for constraint in each._meta.constraints])
        return f"RemoveConstraint({model.__name__!r}, {name!r})"
    model, name = guard["unique"].split(".")
    target = apps.get_model("sessions_app", model)._meta.get_field(name).related_model._meta.label
    return f"AlterField({model!r}, {name!r}, models.ForeignKey({target!r}, models.CASCADE))"


def _changes(statement, guard):
    """Yield each node to replace, with the text that takes its place."""
    nodes = _own_nodes(statement)
    if name := guard.get("drop"):
        yield _dropped(nodes, name)
    elif text := guard.get("cut"):
        source = ast.unparse(statement)
        assert text in source, f"The marked statement has no {text}."
        yield statement, source.replace(text, guard.get("with", ""))
    elif name := guard.get("swap"):
        call = _first((node for node in nodes if _calls(node, name)), name)
        receiver = [call.func.value] if isinstance(call.func, ast.Attribute) else []
        yield call, _stand_in(guard["with"], *receiver, *call.args, *call.keywords)
    elif names := guard.get("always") or guard.get("never"):
        for name in [names] if isinstance(names, str) else names:
            yield _condition(statement, nodes, name), str("always" in guard)
    elif isinstance(statement, ast.If):
        yield statement.test, "False"
    elif isinstance(statement, ast.With):
        yield statement.items[0].context_expr, _stand_in("no_lock")
    else:
        yield statement, "pass"


def _own_nodes(statement):
    """Every node of the statement, without those of the statements in its body."""
    parts = [part for part in ast.iter_child_nodes(statement) if not isinstance(part, ast.stmt)]
    return [node for part in parts for node in ast.walk(part)]


def _dropped(nodes, name):
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    call = _first((node for node in calls if _calls(node, name) or name in [each.arg for each in node.keywords]), name)
    if _calls(call, name):
        return call, ast.unparse(call.func.value if isinstance(call.func, ast.Attribute) else call.args[0])
    return call, ast.unparse(ast.Call(call.func, call.args, [each for each in call.keywords if each.arg != name]))


def _condition(statement, nodes, name):
    """The smallest test, or operand of `and` or `or`, that mentions the name."""
    conditions = [node.test for node in (statement, *nodes) if isinstance(node, ast.If | ast.IfExp)]
    conditions += [operand for node in nodes if isinstance(node, ast.BoolOp) for operand in node.values]
    return _first((each for each in conditions if name in map(name_of, ast.walk(each))), name)


def _first(nodes, name):
    """The node that ends first. Of nested ones, that is the innermost."""
    found = min(nodes, key=lambda node: (node.end_lineno, node.end_col_offset, len(ast.unparse(node))), default=None)
    assert found, f"The marked statement has no {name}."
    return found


def _stand_in(function, *arguments):
    assert hasattr(stand_ins, function), f"stand_ins.py has no {function}."
    return f"__import__({stand_ins.__name__!r}, fromlist=['-']).{function}({', '.join(map(ast.unparse, arguments))})"


def _calls(node, name):
    return isinstance(node, ast.Call) and name_of(node.func) == name


def name_of(node):
    """Return the identifier of a variable or an attribute, or None for any other node."""
    return getattr(node, "id", None) or getattr(node, "attr", None)


def _position(node):
    return node.lineno, node.col_offset
