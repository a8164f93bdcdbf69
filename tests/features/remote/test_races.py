import pytest

from sdk_bridge.remote import Approval, CallerMessage, Interactions, ReplyTo, Terms
from sessions_app import engine
from sessions_app.agents import RemoteAgent
from sessions_app.engine.callbacks import deliveries
from sessions_app.engine.calls.kind import Received
from sessions_app.features.remote import callee, outbox
from sessions_app.features.remote.caller import make_delegation_due
from sessions_app.models import Delegation, OutboundCallback
from tests.support.races import race
from tests.support.rows import ended_turn, fresh, lease_on, outbound, parked_call, remote_call
from tests.support.shop import agent_with, deliver, past

pytestmark = [pytest.mark.postgres, pytest.mark.no_runtime, pytest.mark.usefixtures("layover")]


ASKS = Interactions(opened=(Approval("i1", "guarded", {}),))
TERMS = Terms("eve", 3, ("turn",))
RELEASE = "what was made due meanwhile stands"


@pytest.fixture
def scout(layover, peer):
    layover.use(agent_with(RemoteAgent("scout", description="-", url=peer.url)))


@pytest.fixture
def accept(layover, shop):
    message = CallerMessage("Hi.", "op", None, ReplyTo("c1", "shop", "https://caller.example/eve/v1/callback/t"))
    return lambda: callee.accept(layover.use(shop.agent), "1", "them", TERMS, message)


@pytest.fixture
def caller_url(peer, configure):
    configure(PUBLIC_URL="http://127.0.0.1:0")  # so that callbacks may go to loopback
    return peer.url


def test_a_suspect_failure_is_not_held_for_a_call_that_is_ending():
    remote = remote_call()

    _, verdict = race(lambda: deliver(remote, "true"), lambda: deliver(remote, "false", ok=False, suspect=True))

    assert (verdict, Delegation.objects.get().held) == ("conflict", None)


def test_of_two_suspect_failures_the_first_is_held():
    remote = remote_call()

    race(*(lambda error=error: deliver(remote, error, ok=False, suspect=True) for error in ("one", "other")))

    assert Delegation.objects.get().held == {"error": "one"}


def test_a_callback_does_not_replace_the_session_id_that_the_dispatch_got():
    lease = lease_on(remote_call().delegation)

    race(lambda: lease.write(remote_session_id="far"), lambda: deliver(lease.row.call, "done", session_id="other"))

    assert Delegation.objects.get().remote_session_id == "far"


def test_a_call_that_is_ending_opens_no_approval():
    remote = remote_call()

    race(lambda: deliver(remote, "done"), lambda: deliveries.note(remote, Received("{}"), changes=ASKS))

    assert remote.sub_calls.count() == 0


def test_a_call_that_is_cancelled_just_before_its_dispatch_is_not_sent(layover, peer, scout):
    remote = remote_call(due_at=past())

    race(
        lambda: layover.worker.perform("layover.tend_remote", remote.id),
        lambda: engine.cancel(remote.session),
        before="only an open call is dispatched",
    )

    assert peer.requests == []


def test_a_call_that_is_settled_during_a_step_has_its_next_step_at_once(layover, scout):
    remote = remote_call(due_at=past())

    race(
        lambda: layover.worker.perform("layover.tend_remote", remote.id),
        lambda: deliver(remote, "done"),
        before=RELEASE,
    )

    assert Delegation.objects.due().count() == 1
    assert list(layover.wake_ups).count(("layover.tend_remote", str(remote.id))) == 2  # the first found it leased


@pytest.mark.parametrize("before", ["a step's receipt is fenced", RELEASE], ids=["receipt", "release"])
def test_a_step_that_has_lost_its_lease_writes_nothing(layover, scout, before):
    delegation = remote_call(due_at=past()).delegation

    _, successor = race(
        lambda: layover.worker.perform("layover.tend_remote", delegation.pk),
        lambda: lease_on(delegation),
        before=before,
    )

    now = fresh(delegation)
    assert (now.state, now.lease_until) == (successor.row.state, successor.row.lease_until)


def test_a_poll_does_not_undo_a_reset_of_the_back_off(layover, scout):
    remote = remote_call(due_at=past(), state="started", remote_session_id="far", snoozes=5)

    race(
        lambda: layover.worker.perform("layover.tend_remote", remote.id),
        lambda: make_delegation_due(remote.id),
        before="what was made due meanwhile stands",
    )

    assert Delegation.objects.get().snoozes == 0


def test_a_repeated_create_request_gets_the_same_turn_and_one_callback(accept):
    assert race(accept, accept) == (OutboundCallback.objects.get().turn,) * 2


def test_a_session_that_is_ending_takes_no_follow_up(accept):
    caller = accept().session.caller

    _, more = race(lambda: callee.end(caller), lambda: callee.follow_up(caller, CallerMessage("More.", "", None, None)))

    assert (more, caller.session.turns.count()) == (engine.Conflict, 1)


def test_a_session_that_is_ended_twice_keeps_its_first_end(accept):
    def end():
        callee.end(caller)
        return fresh(caller).ended_at

    caller = accept().session.caller

    one, other = race(end, end)

    assert one == other


def test_a_resend_is_not_undone_by_the_attempt_that_was_under_way(layover, peer, caller_url):
    peer.answer = lambda request: (400, {})
    callback = outbound(ended_turn(), caller_url, due_at=past())

    race(
        lambda: layover.worker.perform("layover.send_callback", callback.pk),
        lambda: outbox.resend(callback),
        before="an attempt's record is fenced",
    )

    assert (fresh(callback).state, OutboundCallback.objects.due().count(), callback.tries.count()) == ("sending", 1, 0)


def test_a_result_that_is_not_committed_cannot_be_sent_again():
    callback = outbound(parked_call().turn)

    _, resend = race(lambda: engine.cancel(callback.turn.session), lambda: outbox.resend(callback))

    assert resend is engine.Conflict


def test_one_change_of_progress_is_sent_once(peer, caller_url):
    def send():
        outbox.send_progress(callback.pk)

    callback = outbound(parked_call().turn, caller_url)

    race(send, send, before="progress is sent when it changes")

    assert len(peer.requests) == 1
