"""What the console says of deadlines and actions is true, and it hides nothing that an action rests on."""

import re
from datetime import timedelta

import pytest
from django.contrib.admin.models import LogEntry
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone

from sdk_bridge import jsontext
from sessions_app import engine
from sessions_app.admin.actions import ACTIONS
from sessions_app.admin.calls import PendingCallAdmin
from sessions_app.admin.deadlines import first_to_end, with_calls_above
from sessions_app.engine.calls.deadlines import time_out
from sessions_app.engine.limits import MAX_DEPTH
from sessions_app.models import Call, Hook, Session, Turn
from tests.support.console import CONSOLE, button, listed, said, submit, tags, words
from tests.support.rows import (
    child_turn,
    ended_turn,
    failing_hook,
    fresh,
    parked_call,
    recorded_call,
    remote_call,
    timer,
    user_with,
)

pytestmark = [pytest.mark.no_runtime, pytest.mark.usefixtures("layover")]


def after(**time):
    return timezone.now() + timedelta(**time)


def page_of(row):
    return f"session/{row.session_id}/change/"


def ends_soon(call):
    Call.objects.filter(pk=call.pk).update(deadline=after(seconds=150))
    return fresh(call)


def element(page, key):
    return next(((name, each) for name, each in tags(page) if each.get("id") == key), None)


def no_parents(user, sessions):
    return sessions.filter(agent="scout")


@pytest.mark.both_databases
@pytest.mark.parametrize("depth", [1, MAX_DEPTH])
def test_the_deadline_that_counts_is_shown_and_offered(get, admin_client, django_assert_num_queries, depth):
    turn = child_turn()
    above = ends_soon(turn.session.parent_call)
    for _ in range(depth - 1):
        turn = child_turn(turn)
    asked = parked_call("question", turn=turn, question="?", deadline=after(days=1, minutes=1))

    for address in (page_of(asked), "pendingcall/?kind__exact=question", f"pendingcall/{asked.pk}/change/"):
        page = get(address)
        assert "It is cancelled in 2 min, when a parent session's call times out." in words(page)
        assert (asked.deadline.isoformat() in page.text, element(page, f"extend-{asked.pk}")) == (False, None)
    with django_assert_num_queries(1):
        assert first_to_end(with_calls_above(Call.objects.filter(pk=asked.pk)).get()) == above
    submit(admin_client, admin_client.get(button(page, "extend-above", asked)), by=168)

    page = get(page_of(asked))
    assert "It times out in 1 d" in words(page)
    assert button(page, "extend", asked)


@pytest.mark.both_databases
def test_a_call_is_near_its_deadline_when_its_end_would_cancel_a_question(get):
    child = child_turn()
    above, _ = ends_soon(child.session.parent_call), ends_soon(child_turn().session.parent_call)
    parked_call("question", turn=child_turn(child), question="?")

    assert [call.pk for call in listed(get("pendingcall/", state="near_deadline"))] == [above.pk]


def test_a_childs_page_is_updated_when_the_call_above_it_is_extended(get):
    asked = parked_call("question", turn=child_turn(), question="?")
    above = ends_soon(asked.session.parent_call)
    shown = get(page_of(asked)).context_data["version"]

    engine.extend(above, timedelta(hours=1))

    assert "It is cancelled in 1 h 2 min" in words(get(f"session/{asked.session_id}/live/", version=shown))


def test_a_remote_agents_approval_and_a_childs_timer_end_with_the_call_above(read):
    remote = ends_soon(remote_call())
    parked_call("permission", turn=remote.turn, parent=remote)
    sleeping = timer(after(days=3), child_turn())
    ends_soon(sleeping.session.parent_call)

    assert "It is cancelled in 2 min, when its remote call times out." in read(page_of(remote))
    assert "Extend remote call" in read(page_of(remote))
    assert re.search("It is cancelled in 2 min.*Wake now… ?Extend parent call", read(page_of(sleeping)))


def test_extending_a_call_warns_of_a_later_deadline_above_it(admin_client):
    asked = parked_call("question", turn=child_turn(), question="?", deadline=after(hours=1))
    warning, address = "However far you extend it, it is cancelled in 1 d 23 h", ACTIONS["extend"].url([asked], "/")
    assert warning in words(admin_client.get(address))

    Call.objects.filter(kind="agent").update(deadline=after(days=365))

    assert "However far" not in words(admin_client.get(address))


def test_a_call_above_that_is_out_of_scope_is_not_offered(get, configure):
    configure(STAFF_SESSIONS=f"{__name__}.no_parents")
    asked = parked_call("question", turn=child_turn(), question="?")
    above = ends_soon(asked.session.parent_call)

    page = get(f"pendingcall/{asked.pk}/change/")

    assert ("It is cancelled in 2 min" in words(page), str(above.pk)[:8] in page.text) == (True, False)


@pytest.mark.parametrize(
    ("end", "cause"),
    [
        (time_out, "A parent session's call timed out."),
        (lambda call: engine.resolve(call, actor="ana"), "A parent session's call was resolved by ana."),
        (lambda call: engine.cancel(call.session, actor="ana"), "A parent session's turn was cancelled by ana."),
    ],
)
def test_a_cancelled_descendant_gives_the_cause(read, admin_client, end, cause):
    child = child_turn()
    asked = parked_call("question", turn=child_turn(child), question="?")

    end(child.session.parent_call)

    for address in (page_of(child), page_of(asked), f"pendingcall/{asked.pk}/change/"):
        assert cause in read(address)
    assert said(admin_client.post(ACTIONS["answer"].url([asked], "/"), {"answer": "Yes."}))[0].endswith(cause)


def test_a_child_that_was_cancelled_by_itself_does_not_blame_its_parent(read):
    engine.cancel((child := child_turn()).session)

    assert re.search(r"Turn 1 was cancelled [^:]* ago\. Nothing is waiting", read(page_of(child)))


@pytest.mark.parametrize(
    ("change", "state"),
    [
        (lambda rows: rows.update(attempts=4, due_at=after(seconds=150)), "It has failed 4 times. It runs in 2 min."),
        (lambda rows: engine.jobs.queue.run_again(rows.get()), "It runs as soon as a worker takes it."),
        (lambda rows: rows.update(due_at=None, lease_until=after(seconds=20)), "It is running."),
        (lambda rows: rows.delete(), "A hook is removed once it has succeeded or been skipped."),
    ],
)
def test_run_again_on_a_hook_that_has_moved_on_says_where_it_is(client, change, state):
    address = ACTIONS["retry-hook"].url([failing_hook(ended_turn(), "Only for viewers.")], "/")
    change(Hook.objects.all())
    client.force_login(user_with("retry_hook"))

    (message,) = said(client.post(address))

    assert (message.endswith(state), "Only for viewers" in message) == (True, False)


@pytest.mark.parametrize("arguments", ['{"cents": 900}', '{"cents": 1.10, "note": "a\\r\\n\\u202e\\ud800"}'])
def test_arguments_that_are_sent_back_as_they_were_shown_are_only_approved(admin_client, arguments):
    approval = parked_call("permission", "refund", arguments=jsontext.loads(arguments))
    page = admin_client.get(ACTIONS["change"].url([approval], "/"))

    response = submit(admin_client, page, arguments=page.context_data["form"]["arguments"].value())

    assert said(response) == [f"Approved {approval}."] == [LogEntry.objects.get().change_message]


@pytest.mark.parametrize("door", ["console", "api"])
def test_a_command_that_is_run_again_names_who_asked(admin_client, api, read, door):
    command = parked_call("command", "bash", state="unknown")

    if door == "api":
        api.post(f"/api/v1/calls/{command.pk}/retry")
    else:
        admin_client.post(ACTIONS["retry-call"].url([command], "/"))

    assert f"{str(command.pk)[:8]} · by admin" in read(page_of(command))


def test_resolving_says_first_what_else_it_stops(admin_client):
    calls = [child_turn().session.parent_call, remote_call(), parked_call()]

    text = words(admin_client.get(ACTIONS["resolve"].url(calls, "/")))

    assert re.findall("cancels its child session|tells the remote agent to stop", text) == [
        "cancels its child session",
        "tells the remote agent to stop",
    ]


@pytest.mark.parametrize("is_builtin", [False, True])
@pytest.mark.parametrize("length", [10, 585, 586, 599, 600, 1985, 1986, 1999, 2000])
def test_approve_takes_one_click_only_beside_whole_arguments(get, admin_client, is_builtin, length):
    approval = parked_call("permission", builtin=is_builtin, arguments={"command": "x" * (length - 3) + "end"})

    for address in ("pendingcall/", page_of(approval), f"pendingcall/{approval.pk}/change/"):
        page = get(address)
        assert element(page, f"approve-{approval.pk}")[0] == ("a" if "lay-more" in page.text else "button")
        assert "lay-more" in page.text or "xend" in page.text
    page = admin_client.get(ACTIONS["approve"].url([approval], "/"))
    assert ("xend" in page.text, "lay-more" in page.text) == (True, False)


@pytest.mark.parametrize("permission", [each for each in PendingCallAdmin.opened_by if each.endswith("_call")])
def test_whoever_may_act_on_a_call_finds_it_in_the_list(client, permission):
    calls = [parked_call(kind) for kind in ("deferred", "permission", "question")]
    calls += [parked_call("tool", state="unknown"), timer(after(days=1)), recorded_call()]
    client.force_login(user_with(permission))

    page = client.get(f"{CONSOLE}pendingcall/")

    actions = [each for each in ACTIONS.values() if each.permission == permission]
    found = {call.pk for call in listed(page)}
    assert found >= {call.pk for call in calls if any(action.applies(call) for action in actions)} != set()
    for call in calls:
        has_page = f'id="call-{call.pk}"' in client.get(f"{CONSOLE}pendingcall/{call.pk}/change/").text
        assert has_page == (call.pk in found)


def test_a_prompt_needs_text_or_a_file_and_one_of_files_alone_can_be_sent_again(admin_client, get):
    session = ended_turn().session
    address = ACTIONS["prompt"].url([session], "/")
    assert "Write a prompt, or choose a file." in words(admin_client.post(address, {"prompt": " "}))

    admin_client.post(address, {"prompt": "", "attachments": SimpleUploadedFile("a.txt", b"Hello.")})
    Turn.objects.filter(number=2).update(state="failed", ended_at=timezone.now())
    engine.send_prompt(session, "Next.")
    admin_client.post(button(get("turn/"), "prompt-again", session.turns.get(number=2)))

    assert [turn.attachments.count() for turn in session.turns.all()] == [0, 1, 0, 1]


def test_a_form_that_comes_back_asks_for_its_files_again(admin_client, layover, shop):
    layover.use(shop.agent)
    fields = {"agent": "shop", "prompt": "Look.", "metadata": "[]", "attachments": SimpleUploadedFile("a.txt", b"A.")}

    page = admin_client.post(f"{CONSOLE}session/add/", fields)

    assert ("Choose them again: a.txt" in words(page), Session.objects.exists()) == (True, False)
    assert "required" in element(page, "id_attachments")[1]
    assert "required" not in element(admin_client.get(f"{CONSOLE}session/add/"), "id_attachments")[1]
