import pytest
from django.db import transaction
from django.utils import timezone

from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.models import Call
from sessions_app.origins.watched.models import WatchedSession
from tests.support.races import race
from tests.support.waiting import eventually
from tests.support.watcher import Watcher, turn_of

pytestmark = [pytest.mark.programs, pytest.mark.no_runtime, pytest.mark.postgres]


@pytest.fixture
def approval(server, owner, monkeypatch):
    """On a steered server that nobody follows just now."""
    monkeypatch.setattr("sessions_app.engine.calls.decisions.CONFIRM_SECONDS", 0)
    with Watcher(server, steer=True):
        session, owner.permit = owner.create(), None
        owner.ask(session, call("guarded", value=1), "Done.")
        return turn_of(session, state="parked").calls.get(kind="permission")


def test_of_two_decisions_on_a_steered_permission_one_is_stored(approval):
    assert race(lambda: engine.approve(approval), lambda: engine.deny(approval)) == (None, engine.Conflict)
    assert Call.objects.get(pk=approval.pk).watched.decision["ok"]


def test_a_prompt_for_a_watched_session_waits_for_its_watcher(approval):
    def begin_turn():
        engine.sessions.lock_session(approval.session_id)
        approval.session.turns.create(number=2, prompt="Theirs.")

    _, turn = race(begin_turn, lambda: engine.send_prompt(approval.session_id, "Ours."))

    assert turn.number == 3


@pytest.mark.parametrize("what", ["due", "gone", "failing"])
def test_a_locked_record_of_a_session_holds_up_no_other(server, owner, tap, watch, what):
    held = owner.create()
    with Watcher(server):
        owner.run(held, "First.")
        turn_of(held)
    WatchedSession.objects.update(due_at=timezone.now() if what == "due" else None)
    if what == "gone":
        owner.do(owner.client.delete_session(held.session_id))
    elif what == "failing":
        WatchedSession.objects.update(listed_at=None)
        is_about = lambda request: request.get("params", {}).get("sessionId") == held.session_id  # noqa: E731
        tap.spoil = lambda message, request: {**message, "result": 7} if is_about(request) else message

    with transaction.atomic():
        list(WatchedSession.objects.select_for_update(no_key=True))
        watcher = watch(steer=True, address=tap.address)
        eventually(lambda: "ping" in tap.methods, 8)
        owner.run(free := owner.create(), "Free.")

        assert (turn_of(free).output, tap.connections, watcher.row.last_error_code) == ("Free.", 1, "")
