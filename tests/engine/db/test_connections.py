"""A worker's threads share a few connections, and users' code gets one of its own."""

import multiprocessing
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from asgiref.sync import sync_to_async
from django.contrib.auth.models import Group
from django.db import OperationalError, connection, connections, transaction
from django.db.backends.signals import connection_created

from sessions_app.engine.db import connection_pool
from sessions_app.engine.db.connections import WorkerPools, pooled, query_in_handler, release_connection
from sessions_app.engine.jobs.side_thread import TimeUp, run_limited
from sessions_app.engine.jobs.user_code import UserCodeFailed, current_agent, run_rule, run_user_code
from tests.support.waiting import eventually

pytestmark = [pytest.mark.usefixtures("transactional_db"), pytest.mark.both_databases]


@pytest.fixture
def is_stopping():
    return threading.Event()


@pytest.fixture
def pools(configure, is_stopping):
    configure(WORKER_CONNECTIONS=2)
    yield (pools := WorkerPools(is_stopping.is_set))
    pools.tidy(0, 0)


@pytest.fixture
def start(pools):
    def in_pool(work):
        with pooled(pools):
            return work()

    with ThreadPoolExecutor(20) as threads:
        yield lambda work: threads.submit(in_pool, work)


@pytest.fixture
def opened():
    """The driver's connections that have been used, each once."""

    def note(connection, **kwargs):
        with connections[connection.alias].cursor() as cursor:  # as django.contrib.postgres does
            cursor.execute("SELECT 1")
        opened.extend({connection.connection} - set(opened))

    opened = []
    connection_created.connect(note, sender=(backend := type(connections["default"])))
    yield opened
    connection_created.disconnect(note, sender=backend)


def holds_one():
    return connection.connection is not None


def sql(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.description and cursor.fetchone()[0]


def test_a_released_connection_serves_again(pools, opened):
    own = connections["default"]

    with pooled(pools):
        for _ in range(2):
            Group.objects.count()
            release_connection()
            assert not holds_one()

    assert (len(opened), connections["default"] is own) == (1, True)


def test_a_transaction_keeps_its_connection(pools):
    with pooled(pools), transaction.atomic():
        Group.objects.create(name="a")
        release_connection()
        assert holds_one()

    assert Group.objects.count() == 1


def test_twenty_threads_share_two_connections(start, opened):
    def work(number):
        for step in range(5):
            with transaction.atomic():
                Group.objects.create(name=f"{number} {step}")
            release_connection()

    for each in [start(lambda number=number: work(number)) for number in range(20)]:
        each.result()

    assert (len(opened) <= 2, Group.objects.count()) == (True, 100)


@pytest.mark.postgres
@pytest.mark.parametrize("is_async", [False, True])
def test_what_users_code_sets_holds_while_it_runs_and_reaches_no_other_code(pools, opened, is_async):
    def read():
        return sql("SELECT current_setting('app.tenant', true)") or "", getattr(connection, "tenant", "")

    def set_and_read():
        sql("SET app.tenant = 'acme'")
        sql("CREATE TEMPORARY TABLE mine (id int)")
        connection.tenant = "acme"
        release_connection()
        return read()

    def run(function):
        return run_rule(sync_to_async(function) if is_async else function)

    with pooled(pools):
        assert [run(set_and_read), run(read), read(), run(set_and_read)] == [
            ("acme",) * 2,
            ("",) * 2,
            ("",) * 2,
            ("acme",) * 2,
        ]

    assert len(opened) == 2  # one for Layover, and one for all of that code


@pytest.mark.postgres
def test_a_setting_of_the_driver_reaches_no_other_code(pools):
    def make_read_only():
        connection.ensure_connection()
        connection.connection.read_only = True

    with pooled(pools):
        run_rule(make_read_only)
        assert run_rule(lambda: Group.objects.get_or_create(name="a")[1])


@pytest.mark.postgres
def test_outside_a_worker_users_code_has_a_connection_of_its_own_too():
    run_rule(lambda: sql("SET app.tenant = 'acme'"))

    assert not sql("SELECT current_setting('app.tenant', true)")


def test_inside_a_hosts_transaction_users_code_sees_what_that_has_written():
    with transaction.atomic():
        Group.objects.create(name="a")
        assert run_rule(Group.objects.count) == 1


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_process_that_a_handler_forks_gets_none_of_the_workers_connections(pools):
    with pooled(pools):
        Group.objects.count()
        release_connection()
        child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(len(pools.for_layover._idle)))
        child.start()
        child.join()

        assert (child.exitcode, len(pools.for_layover._idle), Group.objects.count()) == (0, 1, 0)


@pytest.mark.parametrize(
    "begin", [lambda: transaction.atomic().__enter__(), lambda: transaction.set_autocommit(False), lambda: sql("BEGIN")]
)
def test_a_transaction_that_is_left_open_is_rolled_back(pools, begin):
    def leave_open():
        begin()
        Group.objects.create(name="a")

    with pooled(pools):
        with pytest.raises(UserCodeFailed, match="left a database transaction open"):
            run_rule(leave_open)

        assert (Group.objects.count(), run_rule(Group.objects.count), pools.for_users._lent) == (0, 0, {})


def test_a_thread_goes_on_using_the_pool_after_it_leaves_code_behind(pools):
    release = threading.Event()

    with pooled(pools):
        with pytest.raises(TimeUp):
            run_limited(release.wait, 0)
        release.set()
        Group.objects.count()
        release_connection()

        assert not holds_one()


def test_a_rule_that_is_left_behind_inside_a_job_takes_no_connection_with_it(pools, configure):
    def job():
        with pytest.raises(UserCodeFailed, match="no answer"):
            run_rule(lambda: (threads.append(threading.current_thread()), release.wait()))
        Group.objects.count()

    release, threads = threading.Event(), []
    configure(RULE_SECONDS=0.05)

    with pooled(pools):
        run_limited(job, 30)
        with transaction.atomic():
            release.set()
            eventually(lambda: threads and not threads[0].is_alive())
            Group.objects.count()

    assert pools.for_layover._lent == {}


@pytest.mark.postgres
def test_layovers_own_query_in_a_handler_leaves_it_holding_no_connection(pools):
    with pooled(pools):
        assert run_rule(lambda: (query_in_handler(Group.objects.count), holds_one())[1]) is False


@pytest.mark.postgres
def test_on_a_crowded_server_an_agents_slow_code_takes_turns_and_holds_up_no_other_agent(start, monkeypatch):
    monkeypatch.setattr(connection_pool, "IS_CROWDED", "SELECT true")
    connected, go_on = [], threading.Event()

    def as_agent(name, work):
        return start(lambda: current_agent.set(name) and run_rule(work))

    slow = [as_agent("slow", lambda: connected.append(Group.objects.count()) or go_on.wait(30)) for _ in range(5)]
    eventually(lambda: len(connected) == 2)

    assert (as_agent("other", Group.objects.count).result(30), len(connected)) == (0, 2)
    go_on.set()
    assert all(each.result(30) for each in slow)


@pytest.mark.postgres
def test_code_whose_time_is_up_goes_on_taking_turns_on_a_crowded_server(start, monkeypatch):
    monkeypatch.setattr(connection_pool, "IS_CROWDED", "SELECT true")
    connected, ended, go_on = [], [], threading.Event()

    def query_and_wait():
        connected.append(Group.objects.count())
        ended.append(go_on.wait(30))

    runs = [start(lambda: run_limited(partial(run_user_code, query_and_wait), 0.3)) for _ in range(5)]
    assert {type(each.exception(30)) for each in runs} == {TimeUp}
    time.sleep(2 * connection_pool.RECONNECT_SECONDS)  # in which each has tried again

    assert len(connected) == 2
    go_on.set()
    eventually(lambda: len(ended) == 5)


@pytest.mark.postgres
def test_while_the_server_has_room_slow_code_holds_up_no_other(start):
    together = threading.Barrier(8)

    def query_and_wait():
        Group.objects.count()
        return together.wait(30)

    waiting = [start(lambda: run_rule(query_and_wait)) for _ in range(8)]

    assert sorted(each.result(30) for each in waiting) == list(range(8))


def test_spare_connections_are_closed_but_the_last(pools, start):
    together = threading.Barrier(2)
    for each in [start(lambda: (Group.objects.count(), together.wait(30))) for _ in range(2)]:
        each.result()
    assert len(pools.for_layover._idle) == 2

    pools.tidy(0)

    assert len(pools.for_layover._idle) == 1


@pytest.mark.postgres
@pytest.mark.parametrize("has_been_idle", [True, False])
def test_a_broken_connection_is_replaced(start, opened, monkeypatch, has_been_idle):
    monkeypatch.setattr(connection_pool, "TRUSTED_SECONDS", 0 if has_been_idle else 600)
    connection.ensure_connection()
    start(Group.objects.count).result()
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_terminate_backend(%s, 30000)", [opened[-1].info.backend_pid])

    first = start(Group.objects.count).exception()

    assert (isinstance(first, OperationalError), start(Group.objects.count).result()) == (not has_been_idle, 0)


@pytest.mark.postgres
def test_with_no_connection_left_work_waits_and_nothing_fails(start, postgres, caplog):
    with postgres.exhausted():
        waiting = [start(Group.objects.count), start(lambda: run_rule(Group.objects.count))]
        eventually(lambda: "work waits for one" in caplog.text)
        assert not any(each.done() for each in waiting)

    assert [each.result(30) for each in waiting] == [0, 0]


@pytest.mark.postgres
def test_on_a_full_server_all_take_turns_on_the_one_connection_there_is(start, postgres, opened):
    start(Group.objects.count).result()

    with postgres.exhausted():
        made = [start(lambda n=n: Group.objects.get_or_create(name=str(n))[1]) for n in range(10)]
        assert all(each.result(30) for each in made)


@pytest.mark.postgres
def test_a_stopping_worker_waits_for_no_connection(start, postgres, is_stopping):
    is_stopping.set()

    with postgres.exhausted():
        assert isinstance(start(Group.objects.count).exception(30), OperationalError)
