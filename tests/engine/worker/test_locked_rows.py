"""Another transaction holds a row for a long time. Only that row's work waits."""

from datetime import timedelta

import pytest
from django.contrib.admin.models import LogEntry
from django.db import InternalError, OperationalError, connection, transaction
from django.db.models.signals import pre_save

from sessions_app import engine
from sessions_app.engine.callbacks import deliveries
from sessions_app.engine.db import transactions
from sessions_app.engine.db.locks import lock_session
from sessions_app.engine.jobs.renewal import renew
from sessions_app.engine.worker import sweeper
from sessions_app.models import Call, Session
from tests.support.long_transactions import held_open
from tests.support.races import in_thread
from tests.support.rows import claim, fresh, parked_call
from tests.support.shop import past, post

pytestmark = [pytest.mark.postgres, pytest.mark.no_runtime, pytest.mark.usefixtures("layover"), pytest.mark.timeout(40)]


def test_a_sweep_passes_over_locked_sessions_however_many_they_are(layover, monkeypatch):
    monkeypatch.setattr(sweeper, "BATCH", 2)
    *locked, free = [parked_call(deadline=past()) for _ in range(4)]
    Session.objects.update(due_at=past())

    with held_open(lambda: [engine.send_prompt(each.session_id, "More.") for each in locked]):
        layover.sweep()
        assert [fresh(each).state for each in (*locked, free)] == ["pending"] * 3 + ["settled"]
        assert {row_id for _, row_id in layover.wake_ups} == {str(free.session_id)}

    layover.sweep()
    assert Call.objects.open().count() == 1


def test_a_locked_row_holds_up_no_other_renewal():
    locked, free = [claim(parked_call("tool", due_at=past()).id) for _ in range(2)]
    Call.objects.update(lease_until=past())

    with held_open(lambda: engine.extend(locked.row, timedelta(1))):
        renew([locked, free])

    assert Call.objects.abandoned().get() == locked.row


def test_a_worker_does_not_wait_for_a_locked_session(layover, shop, caplog):
    session = engine.start_session(layover.use(shop.agent), "Hi.")

    with held_open(lambda: lock_session(session.id)) as holder:
        in_thread(lambda: layover.worker.pool.submit("layover.advance", str(session.id))).result()
        layover.worker.pool.connections.tidy(0, 0)
        assert not holder.done()

    assert (fresh(session).attempts, "met a locked row" in caplog.text) == (0, True)


@pytest.mark.parametrize("is_overdue", [False, True])
def test_a_handlers_result_waits_for_a_locked_session_without_its_worker(layover, shop, admin_client, is_overdue):
    layover.use(shop.agent)
    call = parked_call("tool", "charge", arguments={"value": "a"}, due_at=past())

    with held_open(lambda: lock_session(call.session_id)) as holder:
        layover.worker.perform("layover.run_tool", call.id)
        assert not holder.done()
        Call.objects.update(**{"deadline" if is_overdue else "lease_until": past() - timedelta(seconds=10)})
        for page in ("", f"session/{call.session_id}/change/"):
            assert "Another database transaction holds" in admin_client.get(f"/admin/sessions_app/{page}").text
    assert "Another database transaction" not in admin_client.get("/admin/sessions_app/").text
    layover.sweep()

    assert (fresh(call).terminal_event.output, fresh(call).kept_result) == ("<a>", None)


def test_a_callback_for_a_locked_session_gets_a_503_in_the_end(client, monkeypatch):
    monkeypatch.setattr(deliveries, "MOST_QUEUED", 0)
    job = parked_call()

    with held_open(lambda: lock_session(job.session_id)):
        answer = post(client, job, output="built")

    assert (answer.status_code, answer.json()["error"]) == (503, "Another transaction holds the session. Try again.")
    assert post(client, job, output="built").json()["verdict"] == "accepted"


def test_an_action_on_a_locked_session_says_so_and_does_the_others(admin_client):
    locked, free = parked_call("permission"), parked_call("permission")

    with held_open(lambda: lock_session(locked.session_id)):
        page = admin_client.post(f"/admin/sessions_app/session/act/deny/?id={locked.pk}&id={free.pk}", follow=True)

    assert f"Nothing was changed for {locked}. Another transaction holds its session." in page.text
    assert (fresh(locked).status, fresh(free).status) == ("pending", "denied")


def test_a_frozen_workers_transaction_ends_by_itself(monkeypatch):
    monkeypatch.setattr(transactions, "IDLE_SECONDS", 0.5)
    job = parked_call()

    with held_open(lambda: lock_session(job.session_id), transactions.limited_transaction) as frozen:
        engine.resolve(job, "built")

    assert isinstance(frozen.exception(), InternalError | OperationalError)


def test_a_hosts_transaction_gets_none_of_these_limits():
    job = parked_call("tool", due_at=past())
    engine.extend(claim(job.id).row, timedelta(1))

    with transaction.atomic(), connection.cursor() as cursor:
        engine.resolve(job, "done")
        engine.cancel(job.session_id)
        cursor.execute("SELECT current_setting('lock_timeout'), current_setting('idle_in_transaction_session_timeout')")

        assert cursor.fetchone() == ("0", "0")


def test_bulk_actions_under_atomic_requests_hold_one_session_at_a_time(admin_client, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    calls, settled_before = [parked_call("permission") for _ in range(3)], []

    def count_settled(**arguments):
        settled_before.append(in_thread(Call.objects.filter(state="settled").count).result())

    pre_save.connect(count_settled, LogEntry)  # held weakly, so it goes with the test
    admin_client.post("/admin/sessions_app/session/act/deny/?" + "&".join(f"id={each.pk}" for each in calls))

    assert settled_before == [0, 1, 2]
