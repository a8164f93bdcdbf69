import threading

import pytest

from sdk_bridge.testing import Fail, call
from sessions_app import engine
from sessions_app.engine.advancing import release, take_next_lease
from sessions_app.engine.db.leases import LeaseLost
from sessions_app.engine.turns import end_turn
from sessions_app.models import Session
from sessions_app.origins.copilot.checkpoints import StoredConversation
from tests.support.races import in_thread, race
from tests.support.rows import fresh, lease_on, parked_call
from tests.support.shop import deliver, past
from tests.support.waiting import eventually

pytestmark = pytest.mark.postgres

BEGIN = "an advance begins under its fence"
FLUSH = "events are stored under the fence"
COMMIT = "a checkpoint is committed under the fence"


@pytest.fixture
def advancing(layover, shop):
    """Starts a session, and returns it with a function that advances it."""

    def advancing(*steps):
        session = engine.start_session(layover.use(shop.agent), layover.model.script(*steps))
        return session, lambda: layover.worker.perform("layover.advance", session.id)

    return advancing


@pytest.fixture
def silence():
    """A model's step that gives no answer while the test lasts."""
    over = threading.Event()
    yield lambda request: over.wait() and "Too late."
    over.set()


def test_a_result_that_comes_during_an_advance_is_not_forgotten(layover, shop):
    layover.use(shop.agent)
    job = parked_call()
    Session.objects.update(due_at=past(), journal_size=1)

    race(
        lambda: layover.worker.perform("layover.advance", job.session_id), lambda: deliver(job, "built"), before=release
    )

    assert (Session.objects.due().count(), len(layover.wake_ups)) == (1, 2)  # the first found the session leased


def test_a_worker_that_loses_its_lease_before_it_begins_asks_no_model(layover, advancing):
    session, advance = advancing("Hello.")

    race(advance, lambda: lease_on(session), before=BEGIN)

    assert (session.turns.get().state, layover.model.requests) == ("queued", [])


def test_a_turn_that_is_cancelled_before_it_begins_asks_no_model(layover, advancing):
    session, advance = advancing("Hello.")

    race(advance, lambda: engine.cancel(session), before=BEGIN)

    assert (session.turns.get().state, layover.model.requests) == ("cancelled", [])


@pytest.mark.parametrize("interrupt", [lease_on, engine.cancel])
def test_an_interrupted_worker_stops_waiting_for_the_model(layover, advancing, silence, interrupt):
    session, advance = advancing(silence)

    waiting = in_thread(advance)
    eventually(lambda: layover.model.requests)
    interrupt(session)

    eventually(waiting.done, 20)
    assert (waiting.result(), session.checkpoints.count()) == (None, 0)


@pytest.mark.parametrize("interrupt", [engine.cancel, lambda session: lease_on(session)])
def test_an_advance_that_waits_for_its_model_is_told_when_it_is_unwanted(
    layover, advancing, silence, interrupt, monkeypatch
):
    monkeypatch.setattr("sessions_app.origins.copilot.recorder.FLUSH_SECONDS", 600)  # so it never looks by itself
    session, advance = advancing(silence)
    at_work = in_thread(advance)
    eventually(lambda: layover.model.requests)

    interrupt(session)

    at_work.result(30)
    assert session.checkpoints.count() == 0


def test_a_worker_that_loses_its_lease_before_the_commit_commits_nothing(advancing):
    session, advance = advancing(call("charge", value="a"))

    race(advance, lambda: lease_on(session), before=COMMIT)

    assert (session.checkpoints.count(), session.calls.count()) == (0, 0)


def test_a_cancel_before_the_commit_creates_no_call_and_is_no_failure(advancing, caplog):
    session, advance = advancing(call("charge", value="a"))

    race(advance, lambda: engine.cancel(session), before=COMMIT)

    assert (session.checkpoints.count(), session.calls.count(), caplog.messages) == (0, 0, [])


def test_a_turn_that_is_failing_is_not_cancelled_too(advancing):
    session, advance = advancing(Fail(400))

    _, cancelled = race(advance, lambda: engine.cancel(session), before=end_turn)

    assert (cancelled, session.turns.get().state) == ([], "failed")


def test_a_worker_that_goes_on_leaves_its_old_lease_behind(layover):
    old = lease_on(Session.objects.create(agent="shop"))

    assert race(lambda: take_next_lease(old), old.renew)[1] is LeaseLost


def test_an_overtaken_worker_reads_none_of_its_successors_checkpoints(layover, shop):
    session = layover.run(shop.agent, "One.").session
    overtaken = lease_on(session).row
    Session.objects.update(lease_until=past())

    journal, _ = race(
        lambda: StoredConversation(overtaken).journal,
        lambda: layover.run(session, "Two."),
        before=StoredConversation.journal.func,
    )

    assert len(journal.content) == overtaken.journal_size < fresh(session).journal_size
