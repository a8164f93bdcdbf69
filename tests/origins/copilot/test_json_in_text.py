"""A right typed answer is taken whatever is around it, and nothing else passes for one."""

from types import SimpleNamespace
from typing import Literal

import pytest

from sessions_app.origins.copilot.output_schema import SEVERAL, AnswerFormat
from tests.support.shop import agent_with

from .test_output_type import Triage

ANSWER, OTHER = '{"team": "billing"}', '{"team": "shipping"}'
TAKEN = {"team": "billing", "count": 1}


def read(kind, text):
    return AnswerFormat.of(SimpleNamespace(output_schema=None), agent_with(output_type=kind)).read(text)


@pytest.mark.parametrize(
    "text",
    [
        f"Here it is:\n\n```json\n{ANSWER}\n```\n\nTell me if {{anything}} is missing [1].",
        f"```\n{ANSWER}```",
        f"```JSON {ANSWER}```",
        f"Sure! {ANSWER} Hope that helps (see [1]).",
        f"`{ANSWER}`",
        f"<answer>\n{ANSWER}\n</answer>",
        f"At first I thought {OTHER}.\n<answer>{ANSWER}</answer>",
        f"Sure.\n<think>Maybe {OTHER}.</think>\n{ANSWER}",
        f"```json\n{ANSWER}\n```\nSo it is {ANSWER}, for:\n1. The invoice.",
        f'For the schema {{"type": "object"}}, it is {ANSWER}',
        f"{ANSWER}\n{ANSWER}",
        f"\ufeff{ANSWER}",
        f'{{"answer": {ANSWER}}}',
        f'{{"Triage": {ANSWER}}}',
        'So: {"team": "billing", "note": "``` and } and <output>1</output>"}',
    ],
)
def test_an_object_is_taken_out_of_its_wrapping(text):
    assert (read(Triage, text).output, read(Triage, text).problem) == (TAKEN, "")


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (int, "I counted them.\n\n**7**", 7),
        (int, "The answer is 7.", 7),
        (int, "```json\n7\n```", 7),
        (bool, "Answer: `false`", False),
        (list[int], "They are [1, 2].", [1, 2]),
        (list[int], "There are none:\n[]", []),
        (Literal["yes", "no"], "yes", "yes"),
    ],
)
def test_so_is_any_other_value(kind, text, value):
    assert (read(kind, text).output, read(kind, text).problem) == (value, "")


@pytest.mark.parametrize(
    ("kind", "text", "problem"),
    [
        (Triage, f"Either {ANSWER} or {OTHER}.", SEVERAL),
        (Triage, f"```json\n{OTHER}\n```\nThat was wrong. Corrected: {ANSWER}", SEVERAL),
        (Triage, f"<answer>{OTHER}</answer> No: {ANSWER}", SEVERAL),
        (Triage, f"It is {ANSWER}. The template was:\n```json\n{OTHER}\n```", SEVERAL),
        (int, "```\n7\n```\nI miscounted.\nAnswer: 8", SEVERAL),
        (Triage, f"Sure.\n<think>Maybe {OTHER}.</think>\nI cannot tell.", "it is not JSON."),
        (Triage, f'An example is {ANSWER}, and mine is {{"team": "sales"}}.', SEVERAL),
        (Triage, f'Here: {{"cases": [{ANSWER}], oops', "it is not JSON."),
        (Triage, f'{{"rejected": {ANSWER}}}', "team: Field required."),
        (Triage, 'It is {"team": "sales"}.', "team: Input should be 'billing' or 'shipping'."),
        (int, "I got error 404 from the shop.", "it is not JSON."),
        (int, "Error code: 404", "it is not JSON."),
        (list[int], "I could not find them [1].", "it is not JSON."),
        (Literal["yes", "no"], "no idea", "it is not JSON."),
    ],
)
def test_what_may_not_be_the_answer_is_corrected(kind, text, problem):
    assert (read(kind, text).output, read(kind, text).problem) == (text, problem)


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "piece",
    [
        "[",
        '{"a":',
        "x```\n",
        " <answer>",
        "<think>\n",
        "<answer>x</answer>\n",
        "```1```",
        "[1] ",
        "{",
        "answer ",
        '["a"] ["b"]\n',
    ],
)
def test_a_long_reply_that_is_stuck_on_one_piece_is_refused(piece):
    assert read(Triage, piece * 100_000).problem
