import io
import json
import logging
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import django
import pytest
from django.core import mail
from django.db import OperationalError, connection
from django.test import Client
from django.utils.html import escape
from django.utils.log import AdminEmailHandler
from hypothesis import given
from hypothesis import strategies as st

from sdk_bridge import jsontext
from sdk_bridge.testing import call
from sessions_app.engine.callbacks import deliveries
from sessions_app.models import Delivery, Session, TerminalEvent, UnknownTokenCount
from sessions_app.redaction import new_token
from tests.support.deployment import envelope
from tests.support.rows import parked_call
from tests.support.shop import post
from tests.support.strategies import json_values

pytestmark = pytest.mark.both_databases

MIB = 2**20


def send(client, job, body, content_type="application/json", **extra):
    return client.generic("POST", job.callback_url, body, CONTENT_TYPE=content_type, **extra)


def with_output(job, output_json):
    return json.dumps(envelope(job.id, output="@"), indent=1).replace('"@"', output_json)


def at_once(job, bodies):
    def one(body):
        try:
            return send(Client(), job, json.dumps(body)).json()
        finally:
            connection.close()

    with ThreadPoolExecutor(len(bodies)) as senders:
        return Counter(answer.get("verdict") for answer in senders.map(one, bodies))


@pytest.mark.no_runtime
def test_a_terminal_event_is_stored_with_its_usage_and_makes_the_session_due(client, job, layover):
    usage = {"inputTokens": 3, "outputTokens": 2, "cacheReadTokens": 1, "cacheWriteTokens": 0}

    response = post(client, job, output="done", usage=usage)

    assert (response.status_code, response.json()) == (202, {"ok": True, "verdict": "accepted"})
    assert list(TerminalEvent.objects.values_list("source", "ok", "output", "usage")) == [
        ("callback", True, "done", usage)
    ]
    assert (Session.objects.due().count(), list(layover.wake_ups)) == (1, [("layover.advance", str(job.session_id))])


def test_twenty_copies_at_once_resume_once(layover, shop):
    turn = layover.run(shop.agent, call("build"))
    job = turn.calls.get()

    assert at_once(job, [envelope(job.id, output="built")] * 20) == {"accepted": 1, "duplicate": 19}

    assert (TerminalEvent.objects.count(), len(layover.wake_ups)) == (1, 1)
    assert layover.resume(turn).state == "completed"
    assert [request.results for request in layover.model.requests] == [[], ["built"]]


@pytest.mark.no_runtime
def test_of_a_success_and_a_failure_that_race_one_wins_and_the_other_is_kept(job):
    bodies = [envelope(job.id, output="yes" * 5000), envelope(job.id, kind="session.failed", error="no" * 5000)]

    assert at_once(job, bodies) == {"accepted": 1, "conflict": 1}

    assert json.loads(Delivery.objects.get(verdict="conflict").body) == bodies[TerminalEvent.objects.get().ok]


@pytest.mark.no_runtime
def test_the_order_of_keys_makes_no_conflict(client, job):
    post(client, job, output={"a": 1, "b": 2})

    assert post(client, job, output={"b": 2, "a": 1}).json()["verdict"] == "duplicate"
    assert post(client, job, output={"a": True, "b": 2}).json()["verdict"] == "conflict"


@pytest.mark.parametrize("status", ["notification", "working", "input_required"])
@pytest.mark.no_runtime
def test_a_reserved_status_is_rejected_and_shown_and_the_call_can_still_end(client, admin_client, job, status):
    response = post(client, job, status=status)

    assert (response.status_code, response.json()["error"]) == (400, "Unsupported callback event status.")
    assert list(job.deliveries.values_list("verdict", "status")) == [("rejected", status)]
    assert (job.session.calls.open().count(), Session.objects.due().count()) == (1, 0)
    page = admin_client.get("/admin/sessions_app/rejectedevent/").text
    assert status in page
    assert "Unsupported callback event status." in page
    assert post(client, job, output="done").json()["verdict"] == "accepted"


@pytest.mark.parametrize("token", ["nonsense", "a%00b", "x/y/", "%ff", "a%0Ab", "lcb_" + "a" * 43])
@pytest.mark.no_runtime
def test_a_bad_token_is_only_counted(client, job, token):
    for _ in range(2):
        response = client.post(f"/eve/v1/callback/{token}", "{ not even JSON", content_type="application/json")
        assert (response.status_code, response.json()) == (404, {"ok": False, "error": "Session callback not pending."})

    assert (Delivery.objects.count(), UnknownTokenCount.objects.get().count) == (0, 2)


@pytest.mark.no_runtime
def test_an_empty_token_and_a_wrong_method_get_json(client, job):
    assert client.post("/eve/v1/callback/").json() == {"ok": False, "error": "Missing callback token."}
    assert client.get(job.callback_url, headers={"Accept": "text/html"}).json()["error"] == 'Method "GET" not allowed.'


@pytest.mark.no_runtime
def test_another_calls_result_is_refused(client, job):
    response = send(client, job, json.dumps(envelope(parked_call().id, output="theirs")))

    assert (response.status_code, TerminalEvent.objects.count()) == (400, 0)
    assert "callId does not match" in job.deliveries.get().reason


@pytest.mark.parametrize(
    ("encode", "content_type"),
    [
        (lambda text: text.encode("utf-8-sig"), "application/json"),
        (lambda text: text.replace("\n", "\r\n").encode(), "Application/JSON; charset=UTF-8"),
        (lambda text: text.encode("utf-16"), "application/json; charset=utf-16"),
        (lambda text: text.encode("latin-1"), "application/json; charset=ISO-8859-1"),
        (lambda text: text.encode(), "application/x-www-form-urlencoded"),
        (lambda text: text.encode(), "multipart/form-data"),
        (lambda text: text.encode(), "text/plain; charset=nonsense"),
    ],
)
@pytest.mark.no_runtime
def test_ordinary_encodings_give_the_clean_result(client, job, encode, content_type):
    text = with_output(job, '"grün"').replace(str(job.id), str(job.id).upper())

    assert send(client, job, encode(text), content_type).status_code == 202
    assert TerminalEvent.objects.get().output == "grün"


@pytest.mark.parametrize(
    "literal",
    [
        '"日本語 مرحبا 😀"',
        r'"nul \u0000"',
        r'{"\udc00": "lone \ud800"}',
        "1e999",
        "0.12345678901234567890123",
        pytest.param("9" * 10_000, id="10,000 digits"),
        pytest.param("[" * 198 + "]" * 198, id="200 levels in all"),
    ],
)
def test_awkward_json_reaches_the_model_the_api_and_the_admin(layover, shop, client, api, admin_client, literal):
    turn = layover.run(shop.agent, call("build"))

    for verdict in ("accepted", "duplicate"):
        assert (
            send(client, turn.calls.get(), with_output(turn.calls.get(), literal).encode()).json()["verdict"] == verdict
        )

    assert layover.resume(turn).state == "completed"
    assert layover.model.requests[-1].results == [json.loads(literal) if literal[0] == '"' else literal]
    assert literal in api.get(f"/api/v1/sessions/{turn.session_id}").text
    assert admin_client.get(f"/admin/sessions_app/session/{turn.session_id}/change/").status_code == 200


@pytest.mark.parametrize(("size", "status"), [(4 * MIB, 202), (4 * MIB + 1, 413)])
@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.no_runtime
def test_the_size_limit_is_exact(client, job, size, status, chunked):
    body = with_output(job, '"x"').encode().ljust(size)
    stream = {"CONTENT_LENGTH": "", "wsgi.input": io.BytesIO(body), "wsgi.input_terminated": True}

    response = send(client, job, body, **(stream if chunked else {}))

    assert response.status_code == status
    assert status == 202 or "limit of 4 MiB" in response.json()["error"] == job.deliveries.get().reason


@pytest.mark.parametrize("depth", [199, 5000, 1_000_000])
@pytest.mark.no_runtime
def test_deep_nesting_is_refused_with_the_limit(client, job, depth):
    response = send(client, job, with_output(job, "[" * depth + "]" * depth))

    assert (response.status_code, response.json()["error"]) == (
        400,
        "JSON is nested deeper than the limit of 200 levels.",
    )


@pytest.mark.parametrize("body", [b"", b"{", b"\xff\xfe\x00", b'{"a": NaN}', b"\0"])
@pytest.mark.no_runtime
def test_what_is_not_json_is_rejected_and_recorded(client, job, body):
    response = send(client, job, body)

    assert (response.status_code, job.deliveries.get().verdict) == (400, "rejected")
    assert response.json()["error"].startswith("Invalid JSON body")


@pytest.mark.parametrize("charset", ["zlib", "punycode", "unicode_escape", "undefined"])
@pytest.mark.no_runtime
def test_a_codec_that_is_no_charset_is_refused(client, job, charset):
    response = send(client, job, with_output(job, "1"), f"application/json; charset={charset}")

    assert (response.status_code, "charset" in response.json()["error"]) == (400, True)


@pytest.mark.no_runtime
def test_nothing_that_a_sender_posts_gives_a_500(client, layover):
    keys = st.sampled_from(["status", "kind", "output", "error", "usage"])

    @given(st.binary() | json_values | st.dictionaries(keys, json_values).map(lambda event: ("event", event)))
    def check(body):
        job = parked_call()
        if isinstance(body, tuple):
            body = envelope(job.id, **body[1])
        response = send(client, job, body if isinstance(body, bytes) else jsontext.dumps(body).encode())
        assert (response.status_code, response.json()["ok"]) in [(202, True), (400, False)]
        assert job.deliveries.count() == 1

    check()


@pytest.mark.no_runtime
def test_a_flood_is_counted_past_a_cap_and_never_blocks_the_first_terminal_event(client, job):
    for _ in range(30):
        post(client, job, status="working", padding="x" * 20_000)
    verdicts = [post(client, job, output="done").json()["verdict"] for _ in range(28)]

    assert verdicts == ["accepted"] + ["duplicate"] * 27
    rows = list(job.deliveries.all())
    assert Counter(row.verdict for row in rows) == {"rejected": 25, "accepted": 1, "duplicate": 25}
    assert [(row.verdict, row.unrecorded) for row in rows if row.unrecorded] == [("rejected", 5), ("duplicate", 2)]
    assert max(len(row.body) for row in rows) == deliveries.BODY_CHARACTERS


@pytest.mark.no_runtime
def test_a_rejection_is_recorded_under_atomic_requests(client, job, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)

    assert [post(client, job, status="working").status_code, send(client, job, b"{").status_code] == [400, 400]
    assert job.deliveries.count() == 2


@pytest.mark.no_runtime
def test_the_token_is_in_no_log_no_mail_and_no_row(client, job, caplog, settings, monkeypatch):
    settings.ADMINS = [("Ops", "ops@example.com")] if django.VERSION < (6,) else ["ops@example.com"]
    monkeypatch.setattr(logging.getLogger("django"), "handlers", [AdminEmailHandler()])
    stranger = new_token()

    post(client, job, status=job.token, echo=job.callback_url)
    client.post(f"{job.callback_url}/{job.token}")
    client.post(f"/eve/v1/callbacks/{stranger}")
    client.post(job.callback_url, headers={"Host": "elsewhere.example"})
    with patch.object(deliveries, "deliver", side_effect=OperationalError("gone")):
        assert post(client, job, output="x").status_code == 503
    post(client, job, output={"notified": job.callback_url})

    rows = [*Delivery.objects.values(), *TerminalEvent.objects.values()]
    everything = f"{caplog.text} {[(message.subject, message.body) for message in mail.outbox]} {rows}"
    assert "Service Unavailable: /eve/v1/callback/[redacted]" in caplog.text
    assert mail.outbox
    assert job.token not in everything
    assert stranger not in everything


@pytest.mark.parametrize(
    ("route", "body", "hint"),
    [
        ("", '{"a": 1,\n "b" 2}', r"line 2 column 6.*/result"),
        ("", '{"passed": 412}', "any body to /result"),
        ("", "412", "any body to /result"),
        ("", {"status": "done"}, 'has to be "termination"'),
        ("", {"status": "working"}, "to /events"),
        ("", {"kind": "finished"}, '"session.completed" or "session.failed"'),
        ("", json.dumps(envelope("other")), "the call_id that came with this URL"),
        ("/events", {"status": "done"}, "one of notification, working, input_required"),
        ("/events", "Step 3", 'line 1 column 1.*"status": "working"'),
        ("/events", "{}", '"status": "working"'),
        ("/result", "Done.", "line 1 column 1.*text/plain"),
        ("/results", "{}", "'/results'.*/result, /failure or /events"),
        ("/result/more", "{}", "'/result/more'"),
    ],
)
@pytest.mark.no_runtime
def test_a_refusal_says_what_would_be_right(client, admin_client, job, route, body, hint):
    body = body if isinstance(body, str) else json.dumps(envelope(job.id, **body))

    answer = client.post(job.callback_url + route, body, "application/json").json()

    delivery = job.deliveries.get()
    assert re.search(hint, answer["hint"])
    assert (delivery.verdict, delivery.reason, delivery.hint) == ("rejected", answer["error"], answer["hint"])
    assert escape(delivery.hint) in admin_client.get(f"/admin/sessions_app/delivery/{delivery.pk}/change/").text


@pytest.mark.no_runtime
def test_another_method_is_told_to_post(client, job):
    assert client.put(f"{job.callback_url}/result").json()["hint"] == "Use POST."


@pytest.mark.parametrize(("route", "ok"), [("/", True), ("/result/", True), ("//result", True), ("/Failure/", False)])
@pytest.mark.no_runtime
def test_a_slash_too_many_is_taken(client, job, route, ok):
    response = client.post(job.callback_url + route, envelope(job.id) if ok else "1", "application/json")

    assert (response.json()["verdict"], TerminalEvent.objects.get().ok) == ("accepted", ok)


@pytest.mark.no_runtime
def test_each_cause_of_rejection_is_kept_up_to_a_limit(client, job):
    for _ in range(26):
        post(client, job, status="working")
    for _ in range(3):
        send(client, job, b"{")
    post(client, job, status="working")

    assert list(job.deliveries.values_list("status", "unrecorded"))[24:] == [("working", 2), ("", 2)]
    for number in range(80):
        post(client, job, status=str(number))
    assert (job.deliveries.count(), job.deliveries.last().unrecorded) == (100, 6)
