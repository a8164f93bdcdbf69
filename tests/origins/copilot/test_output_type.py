from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.declarations.system_checks import check_configuration
from sessions_app.models import Turn
from tests.support.shop import agent_with, sub_agent, unload


class Triage(BaseModel):
    team: Literal["billing", "shipping"]
    count: int = 1


@dataclass
class Slot:
    day: date
    price: Decimal


class Awkward(BaseModel):
    """Its own JSON does not give the same value back."""

    doubled: Annotated[int, AfterValidator(lambda number: number * 2)] = Field(validation_alias="n")
    password: SecretStr


@pytest.mark.parametrize(
    ("kind", "answer", "output", "parsed"),
    [
        (
            Triage,
            '```json\r\n{"team": "billing", "count": "2"}\r\n```',
            {"team": "billing", "count": 2},
            Triage(team="billing", count=2),
        ),
        (
            Slot,
            '{"day": "2027-01-02", "price": "1.10"}',
            {"day": "2027-01-02", "price": "1.10"},
            Slot(date(2027, 1, 2), Decimal("1.10")),
        ),
        (
            list[Slot] | None,
            '[{"day": "2027-01-02", "price": 12345678901234567.89}]',
            [{"day": "2027-01-02", "price": "12345678901234567.89"}],
            [Slot(date(2027, 1, 2), Decimal("12345678901234567.89"))],
        ),
        (list[int], "[1, 2]", [1, 2], [1, 2]),
        (int | None, "null", None, None),
        (bool, "false", False, False),
        (Literal["yes", "no"], '"yes"', "yes", "yes"),
        (str, "Prose.", "Prose.", "Prose."),
        (Awkward, '{"n": 2, "password": "p"}', {"n": 2, "password": "p"}, Awkward(n=2, password="p")),
    ],
)
def test_the_answer_is_a_value_of_the_type(layover, kind, answer, output, parsed):
    turn = layover.run(agent_with(output_type=kind), answer)

    assert (turn.state, turn.output, turn.parsed, len(layover.model.requests)) == ("completed", output, parsed, 1)


def test_a_miss_after_a_restore_is_corrected(layover, shop):
    agent = agent_with(*shop.agent.tools, output_type=Triage)
    turn = layover.run(agent, call("refund", cents=1), '{"team": "sales"}', '{"team": "billing"}')
    assert turn.parsed is None
    unload(layover)
    engine.approve(turn.calls.get())

    assert layover.resume(turn).parsed == Triage(team="billing")
    assert '"enum"' in layover.model.requests[1].messages[1][1]
    assert "team: Input should be 'billing' or 'shipping'." in layover.model.requests[-1].messages[-1][1]
    assert [each.role for each in turn.session.messages()] == ["user", "tool", "assistant"]


def test_three_misses_fail_the_turn_and_a_retry_has_three_more(layover, shop):
    broken = Annotated[int, AfterValidator(lambda number: 1 // number)]
    agent = agent_with(*shop.agent.tools, output_type=broken)
    turn = layover.run(agent, "Prose.", call("look", value="a"), "[]", "0")
    assert (turn.state, turn.output, turn.parsed) == ("failed", "0", None)
    assert turn.error.startswith("OUTPUT_SCHEMA_NOT_FULFILLED: after 3 tries, ZeroDivisionError")

    layover.model.script("Prose.", "[]", "1", prompt=turn.prompt)

    assert layover.resume(engine.retry_turn(turn)).parsed == 1


def test_a_parent_reads_its_childs_json(layover):
    task = layover.model.script("No idea.", '{"team": "shipping"}')

    turn = layover.run(agent_with(sub_agent("sorter", output_type=Triage)), call("sorter", message=task), "Prose.")

    assert turn.calls.get().result.output == {"team": "shipping", "count": 1}
    assert (turn.calls.get().child.turns.get().parsed, turn.parsed) == (Triage(team="shipping"), "Prose.")


def test_a_remote_callers_schema_comes_first(layover):
    session = engine.start_session(layover.use(agent_with(output_type=Triage)), layover.model.script("[7]"))
    Turn.objects.update(output_schema={"type": "array"})

    assert layover.resume(session.turns.get()).parsed == [7]


@pytest.mark.no_runtime
def test_a_type_with_no_schema_is_a_system_check(layover):
    layover.use(agent_with(output_type=type("Opaque", (), {})))

    assert ["`output_type` gives no schema" in each.msg for each in check_configuration() if each.is_serious()] == [
        True
    ]
