from datetime import timedelta

import pytest

from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import ask_user
from tests.support.rows import fresh, parked_call
from tests.support.shop import agent_with, expire


def question(*choices):
    return parked_call("question", "ask_user", question="Which?", choices=list(choices) or None)


def test_the_model_reads_the_answer(layover):
    turn = layover.run(agent_with(ask_user), call("ask_user", question="Which order?", choices=["7", "8"]))
    asked = turn.calls.get(kind="question")
    assert (turn.state, asked.question, asked.choices) == ("parked", "Which order?", ["7", "8"])

    engine.answer(asked, "8", actor="ann")

    assert (layover.resume(turn).state, layover.model.requests[-1].results) == ("completed", ["8"])
    assert (fresh(asked).status, fresh(asked).terminal_event.actor) == ("answered", "ann")


def test_the_model_reads_that_nobody_answered(layover):
    layover.run(agent_with(ask_user), call("ask_user", question="Which order?"))

    layover.pass_time(timedelta(days=7))

    assert layover.model.requests[-1].results == ["The question timed out: nobody answered it."]


@pytest.mark.no_runtime
@pytest.mark.usefixtures("layover")
class TestAnswers:
    @pytest.mark.parametrize(
        ("choices", "given", "stored"),
        [
            (["Café au lait", "Tea"], "\ufeff CAFE\u0301 au  lait\r\n", "Café au lait"),
            (["US", "us"], "us", "us"),
            ([], " As typed.\0\n", " As typed.\0\n"),
        ],
    )
    def test_a_choice_is_stored_as_it_was_offered(self, choices, given, stored):
        engine.answer(asked := question(*choices), given)

        assert fresh(asked).terminal_event.output == stored

    @pytest.mark.parametrize(
        ("given", "cause"),
        [
            ("Us", r'one of \["US", "us", "UK"\]. The question stays open'),
            ("France", "one of"),
            (" ", "not empty"),
            (None, "must be text"),
            ("a" * 200_001, "The limit is 200,000"),
        ],
        ids=lambda value: str(value)[:9],
    )
    def test_a_wrong_answer_leaves_the_question_open(self, given, cause):
        with pytest.raises(engine.InvalidInput, match=cause):
            engine.answer(asked := question("US", "us", "UK"), given)

        assert fresh(asked).state == "pending"

    def test_only_the_first_answer_counts(self):
        engine.answer(asked := question("a", "b"), "a", actor="ann")

        with pytest.raises(engine.Conflict, match=r"already ended \(answered by ann\)"):
            engine.answer(asked, "c")

    def test_an_answer_after_the_deadline_is_refused_before_any_sweep(self):
        expire(asked := question())

        with pytest.raises(engine.Conflict, match="timed out"):
            engine.answer(asked, "a")

    def test_a_question_takes_only_an_answer_and_only_a_question_takes_one(self):
        for verb in (engine.approve, engine.deny, engine.resolve):
            with pytest.raises(engine.Conflict, match="Answer it"):
                verb(question("a"))
        with pytest.raises(engine.Conflict, match="does not wait for an answer"):
            engine.answer(parked_call(), "a")
