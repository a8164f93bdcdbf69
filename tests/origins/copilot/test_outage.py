"""A provider's outage is a wait, and an error that will not pass fails at once."""

import html
import re
from dataclasses import replace
from datetime import timedelta
from email.utils import format_datetime

import pytest
from django.db.models import F
from django.utils import timezone

from sdk_bridge.testing import Fail, call, in_order
from sessions_app import engine
from sessions_app.models import Session
from tests.support.models import chunk, raw_provider, streamed
from tests.support.network import free_port
from tests.support.shop import skip_back_off


def seconds_to_next_try(turn):
    return (Session.objects.get(pk=turn.session_id).due_at - timezone.now()).total_seconds()


def let_time_pass(layover, seconds):
    """For the sessions that wait for a provider."""
    passed = timedelta(seconds=seconds)
    Session.objects.update(outage_since=F("outage_since") - passed, due_at=F("due_at") - passed, woken_at=None)
    layover.sweep()
    layover.work()


@pytest.mark.every_wire
@pytest.mark.parametrize("status", [408, 429, 500, 503, 529])
def test_a_turn_waits_as_rows_and_spends_no_attempt(layover, shop, declare, start, configure, status):
    configure(MAX_ATTEMPTS=2)
    turn = start(declare(shop.agent), call("charge", value="a"), in_order(*[Fail(status)] * 4, "Back."))

    for tries in range(1, 5):
        session = Session.objects.get()
        assert (session.lease_until, session.attempts, len(layover.model.requests)) == (None, 0, 1 + tries)
        skip_back_off(layover)
        layover.work()

    turn = layover.resume(turn)
    assert (turn.output, shop.ran, turn.session.outage_since, turn.session.last_error) == ("Back.", ["a"], None, "")


def test_retry_after_is_honoured_with_jitter(layover, shop, declare, start):
    agent = declare(shop.agent)
    turns = [start(agent, in_order(Fail(429, retry_after=120), "Through.")) for _ in range(8)]

    waits = [(turn.session.due_at - turn.session.outage_since).total_seconds() for turn in turns]
    assert 119.5 < min(waits) < max(waits) - 1 < 150
    let_time_pass(layover, 100)
    assert len(layover.model.requests) == 8
    let_time_pass(layover, 51)
    assert {layover.resume(turn).output for turn in turns} == {"Through."}


@pytest.mark.parametrize("header", ["date", "milliseconds"])
def test_retry_after_may_be_a_date_or_milliseconds(layover, shop, declare, header):
    date = format_datetime(timezone.now() + timedelta(seconds=300), usegmt=True)
    headers = {"Retry-After": date} if header == "date" else {"retry-after-ms": "300000"}
    with raw_provider(lambda handler: handler.begin(429, "text/plain", **headers)) as provider:
        turn = layover.resume(engine.start_session(declare(shop.agent, base_url=provider.url), "Go.").turns.get())

    assert 280 < seconds_to_next_try(turn) <= 375


def test_a_new_prompt_does_not_cut_the_wait_short(layover, shop, declare, start):
    turn = start(declare(shop.agent), Fail(429, retry_after=120))

    layover.resume(engine.send_prompt(turn.session, "Are you there?"))

    assert (len(layover.model.requests), seconds_to_next_try(turn) > 100) == (1, True)


def test_a_turn_goes_on_after_its_provider_was_down_for_15_minutes(layover, shop, declare, start):
    declare(shop.agent, base_url=f"http://127.0.0.1:{free_port()}/v1")
    turn, waits = start("shop", "Back."), []
    while sum(waits) < 15 * 60:
        waits.append(seconds_to_next_try(turn) + 0.01)
        let_time_pass(layover, waits[-1])
    assert "could not be reached" in Session.objects.get().last_error
    assert waits[0] < 2 and 59 < max(waits) < 76

    declare(shop.agent)
    let_time_pass(layover, 76)

    assert layover.resume(turn).output == "Back."


def test_a_turn_fails_after_the_settings_time_and_can_then_be_retried(layover, shop, declare, start):
    down = in_order(*[Fail(503, "upstream overloaded")] * 4, "Back.")
    turn = start(declare(shop.agent), call("charge", value="a"), down)
    let_time_pass(layover, 3500)
    assert layover.resume(turn).state == "running"

    let_time_pass(layover, 100)

    turn = layover.resume(turn)
    assert turn.state == "failed"
    assert re.match(r"Gave up after waiting 1 h.* \(OUTAGE_SECONDS\)\. .*HTTP 503: upstream overloaded", turn.error)
    assert layover.resume(engine.retry_turn(turn)).state == "running"  # with the whole time again
    skip_back_off(layover)
    assert (layover.resume(turn).output, shop.ran) == ("Back.", ["a"])


def test_a_turn_that_waits_can_be_cancelled_and_the_next_does_not_wait(layover, shop, declare, start):
    turn = start(declare(shop.agent), Fail(429, retry_after=600))

    engine.cancel(turn.session)

    assert (layover.resume(turn).state, Session.objects.in_outage().exists()) == ("cancelled", False)
    assert layover.run(turn.session, "Hello.").output == "Hello."


def test_an_outage_after_a_shell_command_does_not_run_it_again(layover, shop, declare, start, tmp_path):
    command = call("bash", command=f"echo ran | tee -a {tmp_path}/log", description="-")
    turn = start(declare(shop.agent), command, in_order(Fail(503), Fail(400), "Done it."))
    engine.approve(turn.calls.get())
    layover.work()
    skip_back_off(layover)

    assert layover.resume(engine.retry_turn(layover.resume(turn))).output == "Done it."
    assert (tmp_path / "log").read_text() == "ran\n"
    assert [request.body for request in layover.model.requests[2:]] == [layover.model.requests[1].body] * 2


def test_a_prompt_after_a_turn_that_failed_after_a_command_reads_its_output(layover, shop, declare, start):
    turn = start(declare(shop.agent), call("bash", command="echo $((6 * 7))", description="-"), Fail(400))
    engine.approve(turn.calls.get())

    assert layover.run(layover.resume(turn).session, "Going on.").output == "Going on."
    assert (layover.model.requests[-1].results[0][:2], layover.model.refusals) == ("42", [])


@pytest.mark.parametrize(
    "broken",
    [
        'data: {"error": {"type": "overloaded_error", "message": "Overloaded"}}\n\n',
        chunk("insufficient_system_resource"),
        "",
    ],
    ids=["an error in the stream", "a reason that is an error", "a closed connection"],
)
def test_a_reply_that_breaks_off_is_asked_for_again_and_its_text_is_dropped(layover, shop, declare, broken):
    with raw_provider(streamed(chunk(content="Half a"), broken), streamed(chunk("stop", content="Whole."))) as provider:
        turn = layover.resume(engine.start_session(declare(shop.agent, base_url=provider.url), "Go.").turns.get())
        assert Session.objects.in_outage().exists()
        skip_back_off(layover)

        assert layover.resume(turn).output == "Whole."


@pytest.mark.every_wire
@pytest.mark.parametrize(
    ("failure", "remedy"),
    [
        (Fail(401, "Incorrect API key provided"), "Check its Provider's `api_key`"),
        (Fail(403, "Project has no access"), "Check its Provider's `api_key`"),
        (Fail(429, "You exceeded your current quota", code="insufficient_quota"), "Add credit or quota"),
        (Fail(402, "Insufficient Balance"), "Add credit or quota"),
        (Fail(404, "The model does not exist"), "Check its `model`"),
        (Fail(400, "Unknown parameter: 'top_k'"), "`body` can set or remove a field"),
    ],
    ids=lambda value: getattr(value, "status", ""),
)
def test_a_lasting_error_fails_at_once_and_says_what_to_mend(layover, shop, declare, start, failure, remedy):
    turn = start(declare(shop.agent), failure)

    assert (turn.state, len(layover.model.requests)) == ("failed", 1)
    assert turn.error.startswith("Agent shop: The provider 127.0.0.1:")
    assert (failure.message in turn.error, remedy in turn.error, "COPILOT_" in turn.error) == (True, True, False)


def test_the_console_names_the_provider_its_answer_and_the_next_try(layover, shop, declare, start, admin_client):
    agent, host = declare(shop.agent), layover.model.url.split("/")[2]
    waiting = [start(agent, Fail(429, "Slow <b>down</b>", retry_after=120)) for _ in range(3)]
    healthy = start(agent, "Fine.")

    overview = admin_client.get("/admin/sessions_app/").text
    page = admin_client.get(f"/admin/sessions_app/session/{waiting[0].session_id}/change/", follow=True).text
    listed = admin_client.get(html.unescape(re.search(r'href="([^"]*\?provider=[^"]*)"', overview)[1])).text

    for text in (overview, page):
        assert f"The provider {host} answered HTTP 429: Slow &lt;b&gt;down&lt;/b&gt;. The next try starts in " in text
    assert (overview.count(">Waiting for a provider<"), "3 sessions" in overview) == (1, True)
    assert ("broker" in overview, "Nothing needs attention" in overview) == (False, False)
    assert [str(turn.session_id) in listed for turn in (*waiting, healthy)] == [True, True, True, False]


def test_each_agent_on_a_provider_is_shown_with_its_own_cause(layover, shop, declare, start, admin_client):
    for name, status in [("one", 429), ("two", 503)]:
        start(declare(replace(shop.agent, name=name)), Fail(status))

    overview = admin_client.get("/admin/sessions_app/").text

    assert re.findall(r"1 session of (\w+) held up.*?HTTP (\d+)", overview) == [("one", "429"), ("two", "503")]


def test_the_api_and_the_metrics_show_an_outage_until_it_is_over(layover, shop, declare, start, api):
    def shown():
        seconds = re.search(r"^layover_oldest_outage_seconds (.*)", api.get("/metrics").text, re.MULTILINE)[1]
        return api.get(f"/api/v1/sessions/{turn.session_id}").json()["outage"], float(seconds)

    turn = start(declare(shop.agent), in_order(Fail(429, "Slow down", retry_after=600), "Back."))
    outage, seconds = shown()
    assert (outage["provider"], "HTTP 429: Slow down" in outage["error"]) == (layover.model.url.split("/")[2], True)
    assert (outage["since"] < outage["next_try_at"], seconds > 0) == (True, True)

    assert api.post(f"/api/v1/turns/{turn.id}/retry").status_code == 200

    assert (layover.resume(turn).output, shown()) == ("Back.", (None, 0))


def test_an_operator_can_cut_a_long_wait_short(layover, shop, declare, start, admin_client):
    turn = start(declare(shop.agent), in_order(Fail(429, retry_after=86400), "Back."))
    page = admin_client.get(f"/admin/sessions_app/session/{turn.session_id}/change/", follow=True).text

    admin_client.post(html.unescape(re.search(r'"([^"]*try-now[^"]*\?[^"]*)"', page)[1]))

    assert layover.resume(turn).output == "Back."
