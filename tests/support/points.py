"""Named points in the source. A comment `# guard: <name>` marks the statement that it is in, or else the next."""

import ast
import inspect
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "sessions_app"
MARK = re.compile(r"# guard: (.+)")


@dataclass(frozen=True)
class Point:
    name: str
    path: Path
    statement: ast.stmt
    last_line: int  # of the function that has the statement


@cache
def marked_points():
    return [point for path in sorted(SOURCE.rglob("*.py")) for point in points_in(path)]


def point_named(name):
    found = [point for point in marked_points() if point.name == name]
    assert len(found) == 1, f"The source has {len(found)} comments `# guard: {name}`."
    return found[0]


def points_in(path):
    source = path.read_text()
    marks = [(number, mark[1]) for number, line in enumerate(source.split("\n"), 1) if (mark := MARK.search(line))]
    statements = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt)] if marks else []
    for line, name in marks:
        statement = min((each for each in statements if own_lines(each).stop > line), key=lambda each: each.lineno)
        around = [each for each in statements if isinstance(each, ast.FunctionDef) and each.lineno <= line]
        ends = [each.end_lineno for each in around if each.end_lineno >= line]
        yield Point(name, path, statement, min(ends, default=statement.end_lineno))


def own_lines(statement):
    """The statement's lines, without those of its body."""
    last = statement.end_lineno
    if isinstance(statement, ast.If | ast.While):
        last = statement.test.end_lineno
    elif isinstance(statement, ast.With):
        last = statement.items[-1].context_expr.end_lineno
    elif isinstance(statement, ast.For):
        last = statement.iter.end_lineno
    elif hasattr(statement, "body") or isinstance(statement, ast.Match):
        last = statement.lineno
    return range(statement.lineno, last + 1)


def has_reached(place):
    """Whether this thread is inside the function `place`, or at or past the guard of that name in its function."""
    frame = inspect.currentframe()
    point = point_named(place) if isinstance(place, str) else None
    while frame := frame.f_back:
        if point and frame.f_code.co_filename == str(point.path):
            if point.statement.lineno <= frame.f_lineno <= point.last_line:
                return True
        elif not point and frame.f_code is inspect.unwrap(place).__code__:
            return True
    return False
