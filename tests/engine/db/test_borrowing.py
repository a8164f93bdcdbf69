"""A thread of a worker has a connection only while it uses the database."""

import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from asgiref.sync import sync_to_async
from django.contrib.auth.models import Group
from django.db import IntegrityError, OperationalError, connection, connections, transaction
from django.db.backends.signals import connection_created

from sessions_app.engine.calls.side_thread import SideThread
from sessions_app.engine.calls.user_code import UserCodeFailed, run_rule, run_user_code
from sessions_app.engine.db import borrowing as module
from sessions_app.engine.db import connection_pool
from sessions_app.engine.db.borrowing import borrowing
from sessions_app.engine.db.connection_pool import ConnectionPool, Places
from tests.support.waiting import eventually

pytestmark = [pytest.mark.usefixtures("transactional_db"), pytest.mark.both_databases]


@pytest.fixture
def is_stopping():
    return threading.Event()


@pytest.fixture
def pool(configure, is_stopping):
    configure(WORKER_CONNECTIONS=2)
    yield (pool := ConnectionPool(is_stopping.is_set))
    pool.close_idle()


@pytest.fixture
def start(pool):
    def borrow_for(work):
        with borrowing(pool):
            return work()

    with ThreadPoolExecutor(20) as threads:
        yield lambda work: threads.submit(borrow_for, work)


@pytest.fixture
def opened():
    def note(connection, **kwargs):
        with connections[connection.alias].cursor() as cursor:  # as django.contrib.postgres does
            cursor.execute("SELECT 1")
        opened.append(connection.connection)

    opened = []
    connection_created.connect(note, sender=(backend := type(connections["default"])))
    yield opened
    connection_created.disconnect(note, sender=backend)


def holds_one():
    return connection.connection is not None


def fail_on_a_constraint():
    with suppress(IntegrityError):
        Group.objects.bulk_create([Group(name="same"), Group(name="same")])


def fail_in_a_transaction():
    with suppress(ZeroDivisionError), transaction.atomic():
        Group.objects.create(name=str(1 / Group.objects.count()))


@pytest.mark.parametrize(
    "use",
    [
        lambda: list(Group.objects.all()),
        lambda: Group.objects.get_or_create(name="a")[0].delete(),
        lambda: Group.objects.update(name="a"),
        lambda: Group.objects.in_bulk([1, 2]),
        lambda: transaction.on_commit(list),
        fail_on_a_constraint,
        fail_in_a_transaction,
    ],
)
def test_the_connection_goes_back_after_each_use_and_serves_again(pool, opened, use):
    own = connections["default"]
    with borrowing(pool):
        for _ in range(2):
            use()
            assert not holds_one()

    assert (len(opened) <= 1, connections["default"] is own) == (True, True)


def test_a_transaction_keeps_its_connection_until_just_before_its_hooks(pool):
    held = []
    with borrowing(pool), transaction.atomic():
        transaction.on_commit(lambda: held.append(holds_one()))
        transaction.on_commit(lambda: held.append(Group.objects.get_or_create(name="b")[1]))
        Group.objects.create(name="a")
        held.append(holds_one())

    assert (held, Group.objects.count()) == ([True, False, True], 2)


def test_twenty_threads_share_two_connections(start, opened):
    def work(number):
        for step in range(5):
            with transaction.atomic():
                Group.objects.create(name=f"{number} {step}")

    for each in [start(lambda number=number: work(number)) for number in range(20)]:
        each.result()

    assert (len(opened) <= 2, Group.objects.count()) == (True, 100)


def test_code_with_a_cursor_of_its_own_keeps_its_connection_and_leaves_nothing_in_the_pool(pool):
    def make_table():
        with connection.cursor() as cursor:
            cursor.execute("CREATE TEMPORARY TABLE mine (id int)")
        Group.objects.count()
        with connection.cursor() as cursor:
            cursor.execute("SELECT * FROM mine")
        return holds_one()

    with borrowing(pool):
        assert [run_rule(make_table), holds_one(), run_rule(make_table)] == [True, False, True]


@pytest.mark.parametrize(
    "use",
    [
        lambda: list(Group.objects.iterator()),
        lambda: list(Group.objects.raw("SELECT * FROM auth_group")),
        lambda: connection.ensure_connection(),
        lambda: connection.disable_constraint_checking(),
    ],
)
def test_so_does_other_code_that_may_count_on_its_connection(pool, use):
    def handler():
        use()
        Group.objects.count()
        return holds_one()

    with borrowing(pool):
        assert (run_rule(handler), holds_one(), list(pool._idle)) == (True, False, [])


def test_what_a_host_puts_around_a_new_connection_is_around_each_use_of_it(pool):
    def audit(connection, **kwargs):
        connection.execute_wrappers.append(lambda execute, *statement: seen.append(statement) or execute(*statement))

    seen = []
    connection_created.connect(audit)
    for _ in range(3):
        with borrowing(pool):
            Group.objects.count()
            Group.objects.count()
    connection_created.disconnect(audit)

    assert len(seen) == 6


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_process_that_a_handler_forks_gets_none_of_the_workers_connections(pool):
    with borrowing(pool):
        Group.objects.count()
        child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(bool(pool.take())))
        child.start()
        child.join()

        assert (child.exitcode, len(pool._idle), Group.objects.count()) == (0, 1, 0)


def test_async_code_borrows_too(pool, opened):
    async def count():
        return await Group.objects.acount(), await sync_to_async(holds_one)()

    with borrowing(pool):
        assert [run_rule(count) for _ in range(3)] == [(0, False)] * 3
    assert len(opened) == 1


def test_a_transaction_that_is_left_open_is_rolled_back_and_frees_its_place(pool):
    def leave_open():
        transaction.atomic().__enter__()
        Group.objects.create(name="a")

    with borrowing(pool):
        with pytest.raises(UserCodeFailed, match="left a database transaction open"):
            run_rule(leave_open)
        assert (Group.objects.count(), holds_one(), pool.for_layover._taken_at) == (0, False, {})


def test_a_thread_goes_on_borrowing_after_it_leaves_code_behind(pool):
    release = threading.Event()
    with borrowing(pool):
        assert SideThread(release.wait).give_up(0)
        release.set()
        assert (Group.objects.count(), holds_one()) == (0, False)


@pytest.mark.parametrize(("run", "not_from"), [(run_user_code, "for_layover"), (run_rule, "for_user_code")])
def test_handlers_and_rules_do_not_wait_behind_each_other(pool, run, not_from):
    setattr(pool, not_from, None)

    with borrowing(pool):
        assert run(Group.objects.count) == 0


def test_a_place_is_waited_for_until_one_is_left_or_its_holder_is_slow(configure):
    configure(WORKER_CONNECTIONS=1)
    places = Places(slow_seconds=600)
    places.take("first")
    with ThreadPoolExecutor() as threads:
        second = threads.submit(places.take, "second")
        eventually(lambda: places._freed._waiters)
        places.leave("first")
        second.result(30)

        third = threads.submit(places.take, "third")
        eventually(lambda: places._freed._waiters)
        places._taken_at["second"] -= 600
        third.result(30)


def test_spare_connections_are_closed_but_the_last(pool, monkeypatch):
    monkeypatch.setattr(connection_pool, "IDLE_SECONDS", 0)
    for _ in range(3):
        pool.give_back(connection_pool.OpenConnection(None))

    pool.tidy()

    assert len(pool._idle) == 1


@pytest.mark.postgres
@pytest.mark.parametrize("has_been_idle", [True, False])
def test_a_broken_connection_is_replaced(start, opened, monkeypatch, has_been_idle):
    monkeypatch.setattr(module, "TRUSTED_SECONDS", 0 if has_been_idle else 600)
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
