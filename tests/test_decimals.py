"""A number that is meant for a Decimal keeps every digit."""

from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from sdk_bridge import jsontext
from sessions_app.agents import ToolContext
from sessions_app.declarations.arguments import Arguments

LONG = "1.234567890123456789"


class Line(BaseModel):
    amount: Decimal | None
    rest: "Line | None" = None


def test_a_tools_decimals_are_exact_and_its_other_numbers_stay_numbers():
    def pay(line: Line, pair: tuple[float, Decimal], rates: dict[str, Decimal], other: Any): ...

    given = '{"line": {"amount": N, "rest": {"amount": N}}, "pair": [N, N], "rates": {"a": N}, "other": [N]}'

    assert Arguments(pay, ToolContext).parse(jsontext.loads(given.replace("N", LONG))) == {
        "line": Line(amount=Decimal(LONG), rest=Line(amount=Decimal(LONG))),
        "pair": (float(LONG), Decimal(LONG)),
        "rates": {"a": Decimal(LONG)},
        "other": [float(LONG)],
    }
