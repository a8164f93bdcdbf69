import pytest

from sdk_bridge.remote import Outcome, Question, Terms, Update
from sdk_bridge.reports import Subscriber
from sessions_app import engine
from sessions_app.engine.calls.kind import Received
from sessions_app.engine.db.leases import Lease
from sessions_app.features.remote import questions, subscribers
from sessions_app.features.remote.inbound import Inbound, Sender
from sessions_app.features.remote.results import settle_with
from sessions_app.features.remote.updates import take_update
from sessions_app.models import Call, Delivery, OutboundCallback, Session, Turn
from tests.support.races import race
from tests.support.rows import fresh, parked_call, remote_call
from tests.support.shop import deliver, past

pytestmark = [pytest.mark.postgres, pytest.mark.no_runtime, pytest.mark.usefixtures("layover")]


@pytest.fixture
def sender(layover, shop):
    return Sender(layover.use(shop.agent), "1", "them", Terms("a2a", 100, ("a2a-1.0",)))


def message(name, session_name="", turn_id=""):
    return Inbound(name, f"Text {name}", [], session_name, str(turn_id), "", None, None)


def subscriber(name):
    return Subscriber(name, "a2a-1.0", "https://caller.example")


def push(remote, ok=True):
    return take_update(remote, Received("{}"), Update("far", outcome=Outcome(ok, None), is_whole=not ok, piece={}))


def test_of_two_pushed_endings_the_first_counts():
    remote = remote_call(remote_session_id="far")

    assert race(lambda: push(remote), lambda: push(remote, ok=False)) == ("held", "conflict")


def test_a_push_that_is_being_held_is_accepted_by_the_poll():
    remote = remote_call(remote_session_id="far")

    race(lambda: push(remote), lambda: settle_with(remote, "poll", Outcome(True, "7")))

    assert (Delivery.objects.get().verdict, fresh(remote).terminal_event.source) == ("accepted", "callback")


def test_a_call_that_is_ending_opens_no_question():
    remote = remote_call()

    race(lambda: deliver(remote, "done"), lambda: questions.note_question(remote, Question("q", "Which?")))

    assert remote.sub_calls.count() == 0


def test_a_call_that_is_ending_asks_nothing_again():
    questions.note_question(remote := remote_call(), Question("q", "Which?"))
    engine.answer(asked := remote.sub_calls.get(), "That.")

    race(lambda: deliver(remote, "done"), lambda: questions.ask_again(asked, "No."))

    assert remote.sub_calls.count() == 1


@pytest.mark.parametrize("session_name", ["", "mine"])
def test_a_message_that_is_sent_twice_at_once_starts_one_turn(sender, session_name):
    first, second = race(*[lambda: sender.send(message("m", session_name))] * 2)

    assert (first, Turn.objects.count(), Session.objects.count()) == (second, 1, 1)


def test_two_messages_that_name_a_new_session_at_once_share_it(sender):
    first, second = race(lambda: sender.send(message("a", "mine")), lambda: sender.send(message("b", "mine")))

    assert (first.session_id, first.number, second.number) == (second.session_id, 1, 2)


def test_two_answers_at_once_go_to_two_questions(sender):
    (turn := sender.send(message("m"))).move("running", started_at=past())
    for text in ("One?", "Two?"):
        parked_call("question", turn=turn, question=text)

    race(*(lambda name=name: sender.send(message(name, turn_id=turn.id)) for name in "ab"))

    assert [each.result and each.result.output for each in Call.objects.all()] == ["Text a", "Text b"]


def test_a_subscriber_that_comes_as_the_turn_ends_is_owed_the_ending(sender):
    turn = sender.send(message("m"))

    race(lambda: engine.cancel(turn.session), lambda: subscribers.subscribe(turn, subscriber("a")))

    assert OutboundCallback.objects.get().outcome["cancelled"]


def test_a_subscriber_that_comes_as_another_leaves_is_kept(sender):
    subscribers.subscribe(turn := sender.send(message("m")), subscriber("a"))

    race(lambda: subscribers.subscribe(turn, subscriber("b")), lambda: subscribers.unsubscribe(turn, "a"))

    assert subscribers.subscribers_of(turn) == [subscriber("b")]


def test_an_ending_during_a_push_is_pushed_after_it(layover, sender, peer, configure):
    configure(PUBLIC_URL="http://127.0.0.1:0")
    subscribers.subscribe(turn := sender.send(message("m")), Subscriber("a", "a2a-1.0", peer.url))

    race(
        lambda: layover.worker.perform("layover.send_callback", turn.id),
        lambda: engine.cancel(turn.session),
        before=Lease.renew,
    )

    assert OutboundCallback.objects.due().get().state == "sending"
    layover.worker.perform("layover.send_callback", turn.id)
    states = [request.body["task"]["status"]["state"] for request in peer.requests]
    assert (states, OutboundCallback.objects.get().state) == (
        ["TASK_STATE_SUBMITTED", "TASK_STATE_CANCELED"],
        "delivered",
    )
