import json
import re
from datetime import timedelta

import pytest
from django.db import transaction
from django.db.models import F
from django.utils import timezone
from django.utils.html import strip_tags

from sdk_bridge.testing import Fail, Slow, Typing, call
from sessions_app import engine
from sessions_app.engine.db.locks import lock_session
from sessions_app.engine.prune import prune
from sessions_app.models import Call, Session, Turn
from sessions_app.origins.watched import presence
from sessions_app.origins.watched.models import WatchedSession
from sessions_app.signals import approval_requested, turn_finished
from tests.support.ag_ui import Reader, plain
from tests.support.events import raw_events
from tests.support.headless import TOKEN
from tests.support.waiting import eventually
from tests.support.watcher import Watcher, calls_of, check_events, page_of, turn_of

pytestmark = [pytest.mark.programs, pytest.mark.no_runtime]


def tell_story(owner):
    session = owner.create()
    owner.run(session, [call("look", value=1), call("guarded", value=2)], "Both.", prompt="Look twice.")
    owner.run(session, call("bash", command="touch a; echo made", description="-"), call("look", fail=True), "Made.")
    owner.permit = False
    owner.run(session, call("guarded", value=3), "Refused.")
    with pytest.raises(Exception, match="No such model"):
        owner.run(session, Fail(400, "No such model"))
    return session


def check_story(session, server):
    failed = turn_of(session, 4, "failed")
    first, second, third = (turn_of(session, number) for number in (1, 2, 3))

    assert (first.prompt, first.output, first.session.agent) == ("Look twice.", "Both.", "prod")
    assert calls_of(first) == [
        ("look", "succeeded", "<1>"),
        ("guarded", "succeeded", "<2>"),
        ("guarded", "approved", None),
    ]
    assert [each[:2] for each in calls_of(second)] == [("bash", "succeeded"), ("bash", "approved"), ("look", "failed")]
    assert [each[:2] for each in calls_of(third)] == [("guarded", "failed"), ("guarded", "denied")]
    assert calls_of(third)[1][2] == "Not today."
    assert "No such model" in failed.error
    assert Turn.objects.count() == 4
    check_events(session, server)


@pytest.fixture
def signals():
    got = []

    def receive(turn=None, call=None, **kwargs):
        got.append(turn.state if turn else call.name)

    for signal in (turn_finished, approval_requested):
        signal.connect(receive)
    yield got
    for signal in (turn_finished, approval_requested):
        signal.disconnect(receive)


def test_a_session_is_followed_as_it_goes(server, owner, watch, signals):
    watch()
    check_story(tell_story(owner), server)

    assert eventually(lambda: len(signals) == 4) and signals == ["completed"] * 3 + ["failed"]


@pytest.mark.parametrize("is_loaded", [True, False])
def test_sessions_from_before_are_read_in_without_signals(server, owner, watch, signals, is_loaded):
    session = tell_story(owner)
    if not is_loaded:
        owner.do(session.disconnect())
    before = timezone.now()

    watch()

    check_story(session, server)
    assert turn_of(session).ended_at < before
    assert signals == []


@pytest.mark.parametrize("turns", [1, 30])
def test_what_happened_while_nobody_watched_is_read_once(server, owner, watch, turns):
    session = owner.create()
    with Watcher(server) as watcher:
        watcher.connected()
        waiting = owner.ask(session, call("look", value=1, held=True), "First.")
        eventually(Call.objects.exists)
    owner.release.set()
    waiting.result()
    for number in range(turns):
        owner.run(session, call("look", value=number), f"Answer {number}.")

    watch()

    assert turn_of(session, turns + 1).output == f"Answer {turns - 1}."
    assert [calls_of(turn) for turn in Turn.objects.all()] == [
        [("look", "succeeded", f"<{n}>")] for n in (1, *range(turns))
    ]
    assert all(turn.usage.input_tokens and turn.usage.cost is None for turn in Turn.objects.all())
    asked, looked, answered = Session.objects.get().messages()[-3:]
    assert (asked.role, looked.tool.output, answered.text) == ("user", f"<{turns - 1}>", f"Answer {turns - 1}.")
    assert looked.tool.call_id == Turn.objects.last().calls.get().id
    check_events(session, server)


def test_an_owner_that_loads_its_session_for_each_prompt(server, owner, watch):
    watch()
    session = owner.create()
    for number in range(1, 5):
        owner.run(session, call("look", value=number), "Done.")
        owner.do(session.disconnect())
        session = owner.resume(session.session_id) if number < 4 else session

    assert calls_of(turn_of(session, 4)) == [("look", "succeeded", "<4>")]
    assert list(Turn.objects.values_list("state", flat=True)) == ["completed"] * 4
    check_events(session, server)


def test_queued_and_steering_prompts(server, owner, watch, admin_client):
    watch()
    session = owner.create()
    owner.ask(session, call("look", value=1, held=True), "First.")
    eventually(lambda: owner.starts)
    owner.do(session.send(owner.model.script("Steered.", prompt="Be brief."), mode="immediate"))
    owner.do(session.send(owner.model.script("Second.", prompt="And then.")))
    owner.release.set()

    assert (turn_of(session, 2).prompt, turn_of(session, 1).output) == ("And then.", "Steered.")
    assert "Be brief." in admin_client.get(f"/admin/sessions_app/session/{Session.objects.get().pk}/change/").text


@pytest.mark.parametrize("is_live", [True, pytest.param(False, marks=pytest.mark.full)])
def test_only_a_persons_message_is_a_prompt(server, owner, watch, admin_client, is_live):
    if is_live:
        watch()
    session = owner.create(available_tools=["look", "task_complete"])
    for source in ("user", "system", "schedule-3"):
        owner.do(session.send_and_wait(owner.model.script("Noted.", prompt=f"From {source}."), source=source))
    prompt = owner.model.script("Half of it.", call("task_complete", summary="All of it."), prompt="Do it all.")
    owner.do(owner.client._client.request("session.mode.set", {"sessionId": session.session_id, "mode": "autopilot"}))
    owner.do(session.send(prompt, agent_mode="autopilot"))
    server.wait_until_written(session.session_id, "session.task_complete")
    if not is_live:
        watch()

    last = turn_of(session, 4)

    assert [(turn.prompt, turn.output) for turn in Turn.objects.all()] == [
        ("From user.", "Noted."),
        ("", "Noted."),
        ("", "Noted."),
        ("Do it all.", "All of it."),
    ]
    assert [each.text for each in last.session.messages() if each.role == "user"] == ["From user.", "Do it all."]
    page = " ".join(strip_tags(page_of(admin_client, last)).split())
    assert re.search(r"sent a message by system\.\s*From system\..*Half of it\..*sent a message by autopilot", page)
    assert page_of(admin_client, last).count("<span>Prompt</span>") == 2
    check_events(session, server)


def test_a_sub_agents_work_is_part_of_its_turn(server, owner, watch):
    watch()
    session, task = owner.create(), owner.model.script(call("look", value="inner"), "Inner answer.")
    delegate = call("task", agent_type="general-purpose", name="helper", description="-", prompt=task)
    owner.run(session, delegate, "Outer answer.")

    turn = turn_of(session)
    assert turn.output == "Outer answer."
    assert calls_of(turn) == [("task", "succeeded", "Inner answer."), ("look", "succeeded", "<inner>")]
    assert Turn.objects.count() == 1
    check_events(session, server)


def test_a_permission_left_open_is_shown_and_never_ended_here(owner, watch, layover, signals, admin_client, configure):
    configure(APPROVAL_DEADLINE_SECONDS=0.01, TOOL_DEADLINE_SECONDS=0.01)
    watch()
    session, owner.permit = owner.create(), None
    owner.ask(session, call("guarded", value=1), "Never.")
    turn = turn_of(session, state="parked")
    approval = turn.calls.get(kind="permission")
    eventually(lambda: signals)
    layover.sweep()

    page = admin_client.get(f"/admin/sessions_app/session/{turn.session_id}/change/").text
    assert "waits for its session&#x27;s client program to approve" in page
    assert not any(button in page for button in ("Approve", "Extend", "Resolve", "Cancel turns", "Send a prompt"))
    for verb, *arguments in [
        (engine.approve, approval),
        (engine.resolve, turn.calls.get(kind="tool")),
        (engine.extend, approval, timedelta(hours=1)),
        (engine.cancel, turn.session),
        (engine.send_prompt, turn.session, "Hello."),
    ]:
        with pytest.raises(engine.Conflict, match=r"only watches|Another program"):
            verb(*arguments)
    assert (Call.objects.open().count(), signals, list(layover.wake_ups)) == (2, ["guarded"], [])

    owner.do(session.abort())
    assert [each[1] for each in calls_of(turn_of(session, state="cancelled"))] == ["cancelled"] * 2


def test_a_session_that_is_deleted_at_once_after_its_answer_has_that_answer(owner, watch):
    watch()
    for _ in range(5):
        session = owner.create()
        owner.run(session, Slow(0.5, "Bye."))
        owner.do(owner.client.delete_session(session.session_id))

        assert turn_of(session).output == "Bye."


@pytest.mark.parametrize("is_watched_meanwhile", [True, False])
def test_a_deleted_session_leaves_no_open_turn(server, owner, watch, is_watched_meanwhile, admin_client):
    session = owner.create()
    with Watcher(server):
        owner.ask(session, call("refund", value=1), "Never.")
        turn_of(session, state="parked")
    if is_watched_meanwhile:
        watch()
    owner.do(owner.client.delete_session(session.session_id))
    if not is_watched_meanwhile:
        watch()

    turn = turn_of(session, state="cancelled")
    assert calls_of(turn) == [("refund", "cancelled", None)]
    page = f"/admin/sessions_app/session/{turn.session_id}/change/"
    eventually(lambda: "no longer has this session" in admin_client.get(page).text)


def test_a_restart_fails_the_turn_that_ran_and_in_time_the_one_that_waited(server, owner, watch, admin_client):
    watch()
    running, waiting = owner.create(), owner.create()
    owner.ask(running, Slow(20, "Never."))
    owner.ask(waiting, call("refund", value=1), "Never.")
    turn_of(running, state="running")
    page = f"/admin/sessions_app/session/{turn_of(waiting, state='parked').session_id}/change/"
    for session, last in [(running, "assistant.turn_start"), (waiting, "external_tool.requested")]:
        server.wait_until_written(session.session_id, last)

    server.restart()

    assert "unloaded" in turn_of(running, state="failed").error
    eventually(lambda: "unless its client program resumes it" in admin_client.get(page).text)
    WatchedSession.objects.update(unloaded_at=F("unloaded_at") - timedelta(minutes=30))
    WatchedSession.objects.update(last_event_at=F("last_event_at") - timedelta(minutes=31))
    assert "unloaded" in turn_of(waiting, state="failed").error


def test_a_resume_that_drops_the_pending_work_ends_its_turn(server, owner, watch, monkeypatch):
    monkeypatch.setattr(presence, "QUIET_SECONDS", 1)
    watch()
    session = owner.create()
    owner.ask(session, call("refund", value=1), "Never.")
    turn_of(session, state="parked")
    owner.do(session.disconnect())

    owner.run(owner.resume(session.session_id), "Afresh.")

    assert turn_of(session, 2).output == "Afresh."
    assert "did not go on" in turn_of(session, state="failed").error


def test_pruned_sessions_do_not_come_back(server, owner, watch, admin_client):
    quiet, later = owner.create(), owner.create()
    with Watcher(server):
        for session in (quiet, later):
            owner.run(session, "Old.")
            turn_of(session)
    assert sum(prune(timezone.now(), 10)) == 2
    owner.do(quiet.disconnect())

    watch()
    eventually(WatchedSession.objects.filter(remote_id=quiet.session_id, presence="unloaded").exists)
    owner.run(later, "New.")

    turn = turn_of(later)
    assert list(Turn.objects.values_list("output", flat=True)) == ["New."]
    assert "were pruned" in admin_client.get(f"/admin/sessions_app/session/{turn.session_id}/change/").text

    owner.do(owner.client.delete_session(quiet.session_id))
    eventually(WatchedSession.objects.filter(presence="gone").exists)
    list(prune(timezone.now() - timedelta(days=1), 10))
    assert WatchedSession.objects.get().remote_id == later.session_id


def test_a_gap_is_shown(server, owner, watch, admin_client):
    session = owner.create()
    for number in range(3):
        owner.run(session, f"Answer {number}.")
    owner.do(session.disconnect())
    events = [json.loads(line) for line in server.journal(session.session_id).read_text().splitlines()]
    second, third = [index for index, event in enumerate(events) if event["type"] == "user.message"][1:]
    kept = [*events[:second], *events[third:]]
    server.journal(session.session_id).write_text("".join(json.dumps(event) + "\n" for event in kept))

    watch()

    turn = turn_of(session, 2)
    assert turn.output == "Answer 2."
    assert admin_client.get(f"/admin/sessions_app/session/{turn.session_id}/change/").text.count("A gap") == 1


def test_a_watched_session_is_in_the_api_and_the_search(owner, watch, api, admin_client):
    watch()
    session = owner.create(session_id="ticket_7")
    owner.run(session, call("look", value="teapot"), f"The token is {TOKEN}.", prompt="Where is my parcel?")
    ours = turn_of(session).session_id

    (listed,) = api.get("/api/v1/sessions?agent=prod&remote_id=ticket_7").json()["results"]
    (turn,) = api.get(f"/api/v1/sessions/{ours}").json()["turns"]
    events = api.get(f"/api/v1/sessions/{ours}/events").json()["results"]
    assert (listed["id"], listed["remote_id"], listed["protocol_version"]) == (str(ours), "ticket_7", 3)
    assert (turn["calls"][0]["result"]["source"], turn["output"]) == ("server", "The token is [redacted].")
    assert turn["usage"]["input_tokens"] > 0
    assert "user.message" in [event["type"] for event in events] and TOKEN not in str(events)
    for words in ("parcel", "teapot", "ticket_7"):
        assert str(ours) in admin_client.get(f"/admin/sessions_app/session/?q={words}", follow=True).text
    assert "Only its own clients" in api.post("/api/v1/sessions", {"agent": "prod", "prompt": "Hi."}).text


def test_one_huge_session_does_not_stall_the_others(server, owner, watch):
    huge = owner.create()
    owner.run(huge, "First.")
    owner.do(huge.disconnect())
    server.lengthen(huge.session_id, turns=3000)

    watch()
    turn_of(huge)
    small = owner.create()
    owner.run(small, "Quick.")

    assert turn_of(small).output == "Quick."
    assert Turn.objects.count() < 3000


@pytest.mark.postgres
def test_a_locked_session_holds_up_no_other_and_loses_nothing(server, owner, watch):
    watch()
    locked, free = owner.create(), owner.create()
    owner.run(locked, "First.")
    key = turn_of(locked).session_id
    with transaction.atomic():
        lock_session(key)
        owner.run(locked, call("look", value=1), "Second.")
        owner.run(free, "Free.")
        turn_of(free)
        assert Turn.objects.filter(session=key).count() == 1

    assert turn_of(locked, 2).output == "Second."
    check_events(locked, server)


def test_a_watched_turn_can_be_followed_as_it_is_written(owner, watch):
    watch()
    words = " ".join(f"word{number}" for number in range(50))
    owner.ask(session := owner.create(streaming=True), call("look", value=1), Typing(0.1, words))
    source = ((plain(event), "") for event in engine.follow(turn_of(session, state="running")))

    reader = Reader().read(source, lambda reader: reader.has("word1 "))

    assert not reader.has("word49")
    assert reader.read(source).said[1:] == [("look", '{"value": 1}'), ("tool", "<1>"), ("assistant", words)]
    assert not [event for event in raw_events() if "delta" in event.type]
