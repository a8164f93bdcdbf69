"""A peer, a broker, a runtime or a stage of a round is stuck. The worker's other work goes on."""

import socket
import struct
import threading
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

import pytest
from amqp.serialization import dumps
from celery import Celery
from django.db import OperationalError, connection

from sdk_bridge.a2a.client import A2AClient
from sessions_app.agents import CopilotServer, RemoteAgent
from sessions_app.declarations import registry
from sessions_app.engine import wake
from sessions_app.engine.callbacks import inbox
from sessions_app.engine.calls.job import CallJob
from sessions_app.engine.db.stages import run_all
from sessions_app.engine.jobs import renewal
from sessions_app.engine.jobs.stop_signal import StopSignal
from sessions_app.engine.worker import Worker, sweeper
from sessions_app.engine.worker.heartbeat import Heartbeat
from sessions_app.models import Delegation, Session
from sessions_app.origins.copilot import checkpoints
from sessions_app.origins.copilot.origin import Runtimes
from sessions_app.origins.copilot.supervisor import NetworkMode, Supervisor
from sessions_app.origins.watched.watcher import Watchers
from tests.support.a2a_forms import interface
from tests.support.peers import fake_peer
from tests.support.races import in_thread
from tests.support.rows import fresh, lease_on, parked_call, remote_call, timer
from tests.support.runtimes import started_for
from tests.support.shop import agent_with, past
from tests.support.waiting import eventually

PATIENCE_SECONDS = 20


@contextmanager
def stuck_in(work):
    """`work` runs on another thread with a function that hangs, and the block starts once it has called that."""
    hangs, release = threading.Event(), threading.Event()

    def hang():
        hangs.set()
        release.wait()

    stuck = in_thread(lambda: work(hang))
    try:
        eventually(lambda: hangs.is_set() or stuck.done())
        assert hangs.is_set(), stuck.result()
        yield
        assert not stuck.done()
    finally:
        release.set()
        stuck.exception()


def in_time(work):
    return in_thread(work).result(PATIENCE_SECONDS)


def broken(*arguments):
    raise ZeroDivisionError


def test_an_a2a_agent_that_never_sends_its_card_holds_up_no_other(monkeypatch):
    def probe_silent(hang):
        silent.answer = lambda request: (hang(), (503, {}))[1]
        A2AClient(silent.url).probe()

    with fake_peer() as silent, fake_peer() as healthy:
        healthy.answer = lambda request: (200, {"name": "far", "supportedInterfaces": [interface(healthy.url)]})
        with stuck_in(probe_silent):
            assert in_time(A2AClient(healthy.url).probe).startswith("A2A 1.0")


@pytest.mark.no_runtime
def test_a_configure_that_hangs_holds_up_no_other_sessions_remote_call(layover):
    def step_slow(hang):
        hangs_for[slow.session_id] = hang
        layover.worker.perform("layover.tend_remote", slow.id)

    def configure(agent, session):
        hangs_for.get(session.id, lambda: None)()
        return agent

    hangs_for, slow, other = {}, remote_call(due_at=past()), remote_call(due_at=past())
    with fake_peer() as peer:
        peer.answer = lambda request: (202, {"ok": True, "sessionId": "theirs"})
        layover.use(agent_with(RemoteAgent("scout", description="-", url=peer.url), configure=configure))
        with stuck_in(step_slow):
            in_thread(lambda: layover.worker.perform("layover.tend_remote", other.id))
            eventually(lambda: Delegation.objects.get(pk=other.pk).remote_session_id, PATIENCE_SECONDS / 2)


def test_a_slow_read_of_one_sessions_checkpoints_holds_up_no_other(monkeypatch):
    def read_slowly(hang):
        monkeypatch.setattr(checkpoints, "release_connection", lambda: slow and slow.pop()())
        slow.append(hang)
        return checkpoints.StoredConversation(Session()).journal

    slow = []
    with stuck_in(read_slowly):
        assert in_time(lambda: checkpoints.StoredConversation(Session()).journal).content == b""


@pytest.mark.parametrize("slow_is", ["of another reach", "a further one"])
def test_a_runtime_that_is_slow_to_start_holds_up_only_the_sessions_that_need_it(layover, shop, monkeypatch, slow_is):
    def start_slowly(hang):
        monkeypatch.setattr(NetworkMode, "start", lambda reach: broken(hang()))
        started_for(supervisor, agent if slow_is == "a further one" else replace(agent, builtin_tools=["web_fetch"]))

    def place_of(session_id):
        with supervisor.place_for(agent, session_id) as active:
            return active

    monkeypatch.setattr("sessions_app.origins.copilot.supervisor.MOST_SESSIONS", 1)
    supervisor, agent = Supervisor(lambda: "ours"), layover.use(shop.agent)
    with ExitStack() as stack:
        stack.callback(supervisor.stop)
        running = stack.enter_context(supervisor.place_for(agent, "loaded"))
        with stuck_in(start_slowly):
            assert in_time(lambda: place_of("loaded")) is running


@pytest.fixture
def silent_rabbitmq(monkeypatch):
    """It shakes hands as AMQP 0-9-1 says, and then answers nothing. Gives the list of its connections."""

    def method(class_id, method_id, signature, *values):
        payload = struct.pack(">HH", class_id, method_id) + dumps(signature, values)
        return struct.pack(">BHI", 1, 0, len(payload)) + payload + b"\xce"

    def receive(reader, frames):
        for _ in range(frames):
            reader.read(struct.unpack(">BHI", reader.read(7))[2] + 1)

    def serve():
        with suppress(OSError):
            while True:
                client, _ = listening.accept()
                with client.makefile("rb") as reader:
                    reader.read(8)
                    client.sendall(method(10, 10, "ooFSS", 0, 9, {}, "PLAIN", "en_US"))  # start
                    receive(reader, 1)
                    client.sendall(method(10, 30, "BlB", 0, 131072, 0))  # tune
                    receive(reader, 2)
                    client.sendall(method(10, 41, "s", ""))  # open-ok
                clients.append(client)

    clients = []
    with socket.create_server(("127.0.0.1", 0)) as listening:
        app = Celery(broker=f"amqp://127.0.0.1:{listening.getsockname()[1]}", set_as_current=False, fixups=[])
        monkeypatch.setattr(wake, "current_app", app)
        threading.Thread(target=serve, daemon=True).start()
        yield clients
        listening.shutdown(socket.SHUT_RDWR)
    for client in clients:
        client.close()


@contextmanager
def sweeping(configure, heartbeat=None, **arguments):
    configure(SWEEP_SECONDS=0.05)
    stopping = StopSignal()
    thread = in_thread(lambda: sweeper.Sweeper(stopping, heartbeat or Heartbeat(lambda: "ours"), **arguments).run())
    try:
        yield
    finally:
        stopping.set()
        thread.result(PATIENCE_SECONDS)


def test_a_send_to_a_rabbitmq_that_stops_answering_fails_and_the_next_connects_afresh(silent_rabbitmq, monkeypatch):
    monkeypatch.setattr(wake, "BROKER_SECONDS", 0.5)
    publisher = wake.Publisher()

    assert in_time(lambda: [publisher.send([(wake.ADVANCE, "7")]) for _ in range(2)]) == [False, False]
    assert len(silent_rabbitmq) >= 2


@pytest.mark.no_runtime
def test_deadlines_go_on_while_a_send_to_the_broker_hangs(layover, silent_rabbitmq, configure, monkeypatch):
    """Here the client has no time limits of its own, as that of some other broker may have none."""
    monkeypatch.setattr(wake, "BROKER_SECONDS", 0.1)
    monkeypatch.setattr(wake.Publisher, "connect", lambda self: wake.current_app.connection_for_write())
    due = Session.objects.create(agent="shop", due_at=past())

    with sweeping(configure):
        eventually(lambda: silent_rabbitmq)
        for _ in range(2):
            job = parked_call(deadline=past())
            eventually(lambda job=job: fresh(job).status == "timed out", PATIENCE_SECONDS)

    assert (len(silent_rabbitmq), fresh(due).woken_at) == (1, None)


def bad_query(*arguments):
    with connection.cursor() as cursor:
        cursor.execute("SELECT no_such_column")


@pytest.mark.no_runtime
@pytest.mark.both_databases
@pytest.mark.parametrize("fault", [broken, bad_query])
@pytest.mark.parametrize("stage", ["heartbeat", "timers", "owed waits", "expiry"])
def test_a_stage_of_the_sweep_that_keeps_failing_starves_no_later_one(
    layover, configure, monkeypatch, caplog, stage, fault
):
    heartbeat, rounds, sent = Heartbeat(lambda: "ours"), [], []
    stages = {
        "heartbeat": (heartbeat, "beat"),
        "timers": (sweeper, "_end_timers"),
        "owed waits": (inbox, "settle_owed_waits"),
        "expiry": (inbox, "forget_expired_events"),
    }
    monkeypatch.setattr(*stages[stage], fault)
    monkeypatch.setattr(wake.Publisher, "send", lambda self, wake_ups: not sent.extend(wake_ups))
    job = parked_call(deadline=past())

    with sweeping(configure, heartbeat, each_round=lambda: rounds.append(True)):
        eventually(lambda: rounds, PATIENCE_SECONDS)

    assert (fresh(job).status, sent[:1]) == ("timed out", [(wake.ADVANCE, str(job.session_id))])
    assert "layover-sweep" in caplog.text


@pytest.mark.postgres
def test_a_round_ends_at_once_when_the_database_is_lost(transactional_db):
    def lose_database():
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_terminate_backend(pg_backend_pid())")

    ran = []

    with pytest.raises(OperationalError):
        in_time(lambda: run_all(lose_database, lambda: ran.append(True)))

    assert ran == []


def test_every_stage_that_fails_is_reported(caplog):
    with pytest.raises(ZeroDivisionError):
        run_all(broken, lambda: {}["second"])

    assert "KeyError" in caplog.text


@pytest.mark.no_runtime
def test_a_timer_that_fails_its_batch_holds_up_no_other(layover, monkeypatch):
    monkeypatch.setattr(sweeper, "settle_together", broken)
    due = timer(past())

    with pytest.raises(ZeroDivisionError):
        layover.sweep()

    assert fresh(due).status == "woke"


@pytest.mark.no_runtime
def test_a_row_on_which_the_database_refuses_holds_up_no_other(layover, monkeypatch):
    def end_at_deadline(call):
        if call == bad:
            raise OperationalError("deadlock detected")
        really_end(call)

    bad, good, really_end = parked_call(deadline=past()), parked_call(deadline=past()), sweeper._end_at_deadline
    monkeypatch.setattr(sweeper, "_end_at_deadline", end_at_deadline)

    layover.sweep()

    assert (fresh(bad).status, fresh(good).status) == ("pending", "timed out")


@pytest.mark.no_runtime
def test_an_event_that_cannot_be_settled_holds_up_no_other(layover, monkeypatch):
    bad, good = (parked_call("event", key=key) for key in ("bad", "good"))
    with monkeypatch.context() as patch:
        patch.setattr(inbox, "_settle_unlocked_waits", lambda event: False)  # as when their sessions are locked
        layover.deliver("bad"), layover.deliver("good")
    settle = inbox._settle
    monkeypatch.setattr(inbox, "_settle", lambda call, event: broken() if call == bad else settle(call, event))

    with pytest.raises(ZeroDivisionError):
        layover.sweep()

    assert (fresh(bad).is_open, fresh(good).is_open) == (True, False)


@pytest.mark.no_runtime
def test_a_server_whose_watcher_cannot_start_holds_up_no_other(layover, monkeypatch):
    tried = []
    monkeypatch.setattr(Watchers, "_start_if_due", lambda _, declaration: broken(tried.append(declaration.name)))

    servers = [CopilotServer(name, address="127.0.0.1:1") for name in ("one", "other")]
    with registry.registered(*servers), pytest.raises(ZeroDivisionError):
        Worker()[Watchers].start_due()

    assert sorted(tried) == ["one", "other"]


@pytest.mark.no_runtime
def test_renewals_that_keep_failing_do_not_keep_advances_from_hearing_of_a_cancel(layover, monkeypatch):
    worker = Worker()
    monkeypatch.setattr(renewal, "renew", broken)
    monkeypatch.setattr(worker[CallJob], "check_running_work", broken)
    lease = lease_on(parked_call().session)  # whose turn is not running

    worker[Runtimes]._advancing[recheck := threading.Event()] = lease
    with worker.renewer.holding(lease):
        assert recheck.wait(PATIENCE_SECONDS)
