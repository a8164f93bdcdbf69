"""The results, as a Markdown table."""

from statistics import median

HEADER = "| Work | Layover | CPU ms | Beside | Its figure | CPU ms | Result | Target |\n" + "|---" * 8 + "|"


def at_least(ratio):
    return lambda ours, theirs: (f"{ours / theirs:.2f}x", f"at least {ratio:g}x", ours >= ratio * theirs)


def at_most(ratio):
    return lambda ours, theirs: (f"{ours / theirs:.2f}x", f"at most {ratio:g}x", ours <= ratio * theirs)


def at_most_more(amount):
    return lambda ours, theirs: (f"{ours - theirs:+.1f}", f"at most +{amount:g}", ours - theirs <= amount)


def under(amount):
    return lambda ours, theirs: ("", f"under {amount:g}", ours < amount)


def row(work, ours, beside="", theirs=(), target=None):
    """`ours` and `theirs` are rounds. The target judges their medians."""
    result = verdict = ""
    if target:
        result, wanted, met = target(middle(ours), theirs and middle(theirs))
        verdict = f"{wanted}: {'met' if met else 'MISSED'}"
    return f"| {' | '.join([work, *_cells(ours), beside, *_cells(theirs), result, verdict])} |"


def middle(rounds):
    return median(each.value for each in rounds)


def _cells(rounds):
    if not rounds:
        return "", ""
    values, cpu = [each.value for each in rounds], [each.cpu_ms for each in rounds if each.cpu_ms is not None]
    spread = f"{_number(min(values))} to {_number(max(values))}"
    return f"{_number(median(values))} ({spread})", _number(median(cpu)) if cpu else ""


def _number(value):
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
