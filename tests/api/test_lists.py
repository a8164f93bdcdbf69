import pytest
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from sdk_bridge.testing import Fail, call
from sessions_app.models import Call, Session, TerminalEvent
from tests.support.rows import parked_call
from tests.support.shop import post

pytestmark = pytest.mark.both_databases


def walk(api, url, **query):
    page = api.get(url, query).json()
    return page["results"] + (walk(api, url, **query | {"cursor": page["next_cursor"]}) if page["next_cursor"] else [])


@pytest.mark.parametrize(("route", "model_class"), [("sessions", Session), ("calls", Call)])
@pytest.mark.no_runtime
def test_pages_neither_skip_nor_repeat_rows_of_the_same_moment(api, route, model_class):
    for _ in range(5):
        parked_call()
    model_class.objects.update(created_at=timezone.now())
    newest = parked_call()

    ids = [row["id"] for row in walk(api, f"/api/v1/{route}", limit=2)]

    assert (len(ids), len(set(ids))) == (6, 6)
    assert ids[0] in (str(newest.id), str(newest.session_id))


def test_lists_filter_and_refuse_what_they_cannot_read(api, layover, shop):
    done, parked = layover.run(shop.agent, call("look", value="a")), layover.run(shop.agent, call("refund", cents=1))

    assert [row["id"] for row in walk(api, "/api/v1/sessions", state="parked", agent="shop")] == [
        str(parked.session_id)
    ]
    assert walk(api, "/api/v1/sessions", agent="other") == []
    assert [row["name"] for row in walk(api, "/api/v1/calls", state="pending", kind="permission")] == ["refund"]
    assert [row["name"] for row in walk(api, "/api/v1/calls", session=done.session_id)] == ["look"]
    for url in ("sessions?cursor=1_x", "sessions?state=lost", "calls?limit=0", "calls/7", "sessions/7/turns"):
        assert set(api.get(f"/api/v1/{url}").json()) == {"ok", "code", "error"}


def test_events_after_a_cursor_are_only_those_of_the_stored_conversation(api, layover, shop):
    session = layover.run(shop.agent, "One.").session
    url = f"/api/v1/sessions/{session.id}/events"
    cursor = api.get(url).json()["results"][-1]["id"]
    layover.run(session, Fail(400))
    assert api.get(url, {"cursor": cursor}).json() == {"results": [], "next_cursor": None}

    layover.run(session, "Two.")

    events = api.get(url, {"cursor": cursor}).json()["results"]
    assert [event["data"]["content"] for event in events if event["type"] == "assistant.message"] == ["Two."]


def test_a_sessions_events_end_when_followed_page_by_page(api, layover, shop):
    url = f"/api/v1/sessions/{layover.run(shop.agent, 'One.').session_id}/events"
    everything = api.get(url, {"limit": 200}).json()["results"]

    for limit in (1, 2, len(everything)):
        pages = [api.get(url, {"limit": limit}).json()]
        while (cursor := pages[-1]["next_cursor"]) and len(pages) <= len(everything):
            pages.append(api.get(url, {"limit": limit, "cursor": cursor}).json())

        assert [event for page in pages for event in page["results"]] == everything
        assert (pages[-1]["next_cursor"], pages[-1]["results"] != []) == (None, True)


@pytest.mark.parametrize(("lane", "ok"), [("result", True), ("failure", False)])
@pytest.mark.no_runtime
def test_any_json_settles_a_deferred_call_on_the_plain_routes(client, layover, lane, ok):
    def send(job):
        return client.post(f"{job.callback_url}/{lane}", {"state": "over"}, content_type="application/json").json()

    job = parked_call()

    assert [send(job).get("verdict"), send(job).get("verdict"), send(parked_call("remote"))["ok"]] == [
        "accepted",
        "duplicate",
        False,
    ]
    assert list(TerminalEvent.objects.values_list("ok", "output")) == [(ok, {"state": "over"})]


def test_metrics_need_a_token_and_count_what_happened(api, client, layover, shop):
    layover.run(shop.agent, call("look", value="a"))
    post(client, layover.run(shop.agent, call("build")).calls.get(), status="working")

    families = text_string_to_metric_families(api.get("/metrics").text)

    values = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    ones = [("open_turns", "parked"), ("recent_turns", "completed"), ("waits", "deferred", "pending")]
    ones += [("recent_deliveries", "rejected"), ("recent_resume_seconds_bucket", "+Inf")]
    assert [values[f"layover_{name}", *labels] for name, *labels in ones] == [1] * 5
    assert (values["layover_oldest_due_seconds",], client.get("/metrics").status_code) == (0, 401)
