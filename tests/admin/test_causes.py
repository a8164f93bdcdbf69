"""Each cause of failure is one row of the Overview, whose count, words and link agree."""

import re
import uuid
from dataclasses import replace
from html import unescape

import httpx
import pytest

from sdk_bridge.testing import Fail, call
from sessions_app import engine
from sessions_app.agents import Refuse
from sessions_app.engine.errors import code_of
from sessions_app.engine.turns import end_turn
from sessions_app.models import Delivery, Hook, Runtime, Session, Turn, Worker
from tests.support.console import listed
from tests.support.rows import fresh, parked_call
from tests.support.shop import agent_with, past, skip_back_off

pytestmark = [pytest.mark.usefixtures("db"), pytest.mark.both_databases]

NO_CREDIT = "Your credit balance is too low to access the Anthropic API."


@pytest.fixture
def rows_titled(admin_client, get):
    """The words of each concern with this title, with the rows that it opens. Its count is checked against them."""

    def rows_titled(title):
        found = re.findall(rf'href="([^"]+)">{title}</a></b><br>([^<]+)', get("").text)
        concerns = [(unescape(text), listed(admin_client.get(unescape(url)))) for url, text in found]
        assert [int(text.split()[0]) for text, _ in concerns] == [len(rows) for _, rows in concerns]
        return concerns

    return rows_titled


def test_a_wrong_key_and_a_lack_of_credit_are_two_rows(layover, shop, rows_titled):
    wrong_key = layover.run(shop.agent, Fail(401, "invalid x-api-key"))
    unpaid = [layover.run(shop.agent, Fail(400, NO_CREDIT)) for _ in range(5)]

    (credit, five), (key, one) = rows_titled("Turns failed")

    assert (set(five), one) == (set(unpaid), [wrong_key])
    assert (NO_CREDIT in credit, "HTTP 401" in credit, "HTTP 401" in key) == (True, False, True)


def test_failures_that_differ_only_in_a_request_id_are_one_row_that_quotes_the_last(layover, shop, rows_titled):
    ids = [f"req_{uuid.uuid4().hex}" for _ in range(13)]
    for each in sorted(ids, reverse=True):
        layover.run(shop.agent, Fail(400, f"{each}: the request is not valid"))

    ((text, turns),) = rows_titled("Turns failed")

    assert (len(turns), min(ids) in text) == (13, True)


def test_a_retried_turn_loses_its_code(layover, shop):
    turn = layover.run(shop.agent, Fail(402))
    assert turn.error_code.endswith(":no_quota")

    engine.retry_turn(turn)

    assert fresh(turn).error_code == ""


def test_layovers_own_limit_has_a_code(layover, shop, configure):
    configure(MAX_STEPS=1)

    assert layover.run(shop.agent, call("look", value="a"), call("look", value="b"), "Done.").error_code == "max_steps"


def test_a_rate_limit_and_an_outage_of_one_provider_are_two_rows(layover, shop, rows_titled):
    for number, status in enumerate([429, 503, 503]):
        layover.run(shop.agent, Fail(status, f"Try later (request {number}).", retry_after=600))

    concerns = rows_titled("Waiting for a provider")

    assert [(re.search(r"HTTP (\d+)", text)[1], len(rows)) for text, rows in concerns] == [("429", 1), ("503", 2)]


def test_attempts_and_the_turns_that_give_up_go_by_where_users_code_raised(layover, rows_titled, configure):
    def for_tenant(agent, session):
        if (tenant := session.metadata["tenant"]) == "down":
            raise ValueError("The vault is down.")
        raise ValueError(f"No key for {tenant}.")

    configure(MAX_ATTEMPTS=2)
    agent = layover.use(agent_with(configure=for_tenant))
    for tenant in ("acme", "globex", "down"):
        layover.worker.perform("layover.advance", engine.start_session(agent, "Go.", metadata={"tenant": tenant}).id)

    def causes(title):
        return sorted((len(rows), "vault" in text) for text, rows in rows_titled(title))

    assert causes("Attempts fail") == [(1, True), (2, False)]
    Session.objects.update(due_at=past())
    layover.work()
    assert causes("Turns failed") == [(1, True), (2, False)]
    assert set(Session.objects.values_list("last_error_code", flat=True)) == {""}


def test_refusals_go_by_their_words(layover, rows_titled):
    def refuse(agent, session):
        raise Refuse(session.metadata["words"])

    agent = layover.use(agent_with(configure=refuse))
    for words in ("You have spent 12 dollars.", "You have spent 31 dollars.", "Your account is closed."):
        engine.start_session(agent, "Go.", metadata={"words": words})
    layover.work()

    assert sorted((len(rows), "closed" in text) for text, rows in rows_titled("Turns failed")) == [
        (1, True),
        (2, False),
    ]


@pytest.mark.no_runtime
def test_a_hook_that_fails_for_two_causes_is_two_rows(layover, rows_titled):
    def on_finished(turn):
        if turn.prompt == "mail":
            raise ConnectionError("The mail server is down.")
        raise KeyError(turn.prompt)

    agent = layover.use(replace(agent_with(), on_finished=on_finished))
    for prompt in ("mail", "ada", "bo"):
        engine.cancel(engine.start_session(agent, prompt))
    for _ in range(3):
        layover.work()
        skip_back_off(layover)

    (keys, two), (mail, one) = rows_titled("Hook keeps failing")

    assert ("KeyError" in keys, "mail server" in mail) == (True, True)
    assert (len(two), one) == (2, [Hook.objects.get(turn__prompt="mail")])


def test_a_cli_whose_last_words_vary_is_one_row(layover, shop, switch_cli, tmp_path, rows_titled):
    (cli := tmp_path / "cli").write_text('#!/bin/sh\necho "process $$ crashed" >&2\nexit 1\n')
    cli.chmod(0o755)
    switch_cli(cli)
    for _ in range(3):
        layover.run(shop.agent, "Never.")

    assert [len(rows) for _, rows in rows_titled("Runtime does not start")] == [3]
    assert (rows_titled("Attempts fail"), Runtime.objects.exclude(refusal="").count()) == ([], 1)


def test_a_failure_that_is_only_a_sentence_has_a_code_too():
    turns = [parked_call().turn for _ in range(3)]
    for turn, error in zip(turns, ["It was unloaded.", "It was unloaded.", "It was deleted."], strict=True):
        end_turn(turn, Turn.State.FAILED, error=error)

    assert turns[0].error_code == turns[1].error_code != turns[2].error_code


def test_http_errors_of_users_code_go_by_their_status():
    def code(status):
        with pytest.raises(httpx.HTTPStatusError) as raised:
            httpx.Response(status, request=httpx.Request("GET", f"http://crm/{uuid.uuid4()}")).raise_for_status()
        return code_of(ExceptionGroup("tasks", [raised.value]))

    assert code(401) == code(401) != code(503)


def test_rejections_for_different_reasons_are_not_all_given_the_last(read):
    job = parked_call()
    for reason in ("The body is not JSON.", "The body is too long."):
        Delivery.objects.create(call=job, verdict="rejected", reason=reason)

    assert "2 callbacks were rejected (for several reasons, such as The body" in read(
        f"session/{job.session_id}/change/"
    )


def test_counts_past_what_is_shown_say_so(read):
    Delivery.objects.bulk_create(Delivery(verdict="early", key="k") for _ in range(1005))
    Worker.objects.bulk_create(Worker(name=f"worker-{number}") for number in range(23))

    assert re.search(r"of the last 24 hours: 1,000\+\..*And 3 more\.", read(""))
