"""Requests to a session that a long transaction holds, on real web servers. They hold up no other session's."""

import socket
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from io import BytesIO

import httpx
import pytest
import waitress
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test import Client
from rest_framework.authtoken.models import Token

from sessions_app import engine, lock_waits
from sessions_app.agents import tool
from sessions_app.engine.callbacks.deliveries import call_for
from sessions_app.engine.calls.settle import settle
from sessions_app.engine.db import transactions
from sessions_app.engine.db.locks import lock_session
from sessions_app.models import Call, Delegation, Delivery, QueuedResult, Session, StoredAttachment, TerminalEvent, Turn
from sessions_app.signals import turn_finished
from sessions_app.site import asgi, waiting_room
from sessions_app.site.web import WebServer
from sessions_app.site.wsgi import application
from sessions_app.web import locked_requests
from tests.support.deployment import envelope
from tests.support.long_transactions import held_open
from tests.support.races import in_thread, race
from tests.support.rows import fresh, parked_call
from tests.support.shop import agent_with, deliver, expire, post
from tests.support.waiting import eventually

pytestmark = [pytest.mark.postgres, pytest.mark.no_runtime]

WAITING = 32
PATIENCE_SECONDS = 100  # so that no wait ends by itself on a slow machine
CSRF = "c" * 32
BLOCKED = "SELECT count(*) FROM pg_stat_activity WHERE pg_blocking_pids(pid) != '{}'"


class Site:
    """Sends each kind of request. Each method returns the request's path, its body and the session to lock."""

    def __init__(self, port, user):
        (browser := Client()).force_login(user)
        headers = {"Authorization": f"Bearer {Token.objects.create(user=user).key}", "X-CSRFToken": CSRF}
        self.http = httpx.Client(
            base_url=f"http://127.0.0.1:{port}",
            headers=headers | {"A2A-Version": "1.0"},
            cookies={"sessionid": browser.cookies["sessionid"].value, "csrftoken": CSRF},
            trust_env=False,
            timeout=PATIENCE_SECONDS,
        )
        self._senders = ThreadPoolExecutor(WAITING)

    def send(self, path, body, times=WAITING):
        return [self._senders.submit(self.http.post, path, json=body) for _ in range(times)]

    def serves_others(self):
        other = parked_call()
        answer = self.http.post(f"/eve/v1/callback/{other.token}/result", json="built")
        return (answer.json()["verdict"], self.http.get("/healthz").status_code) == ("accepted", 200)

    def result(self):
        return f"/eve/v1/callback/{(job := parked_call()).token}/result", "built", job.session_id

    def progress(self):
        body = envelope((job := parked_call()).id, "working", "step.started")
        return f"/eve/v1/callback/{job.token}/events", body, job.session_id

    def refused_body(self):
        return f"/eve/v1/callback/{(job := parked_call()).token}", {}, job.session_id

    def remote_result(self):
        Delegation.objects.create(call=(job := parked_call("remote")))
        return f"/eve/v1/callback/{job.token}", envelope(job.id, output="built"), job.session_id

    def a2a_push(self):
        Delegation.objects.create(call=(job := parked_call("remote")))
        update = {"statusUpdate": {"taskId": "t", "contextId": "c", "status": {"state": "TASK_STATE_WORKING"}}}
        return f"/eve/v1/callback/{job.token}/a2a", update, job.session_id

    def prompt(self):
        return f"/api/v1/sessions/{(key := parked_call().session_id)}/turns", {"prompt": "More."}, key

    def approval(self):
        return f"/api/v1/calls/{(asked := parked_call('permission')).id}/approve", {}, asked.session_id

    def cancel(self):
        return f"/api/v1/sessions/{(key := parked_call().session_id)}/cancel", {}, key

    def extension(self):
        return f"/api/v1/calls/{(job := parked_call()).id}/extend", {"seconds": 1}, job.session_id

    def console_action(self):
        asked = parked_call("permission")
        return f"/admin/sessions_app/session/act/deny/?id={asked.pk}", {}, asked.session_id

    def eve_follow_up(self):
        key = self.http.post("/agents/shop/eve/v1/session", json={"message": "Hi."}).json()["sessionId"]
        return f"/agents/shop/eve/v1/session/{key}", {"message": "More."}, key

    def a2a_cancel(self):
        message = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [{"text": "Hi."}]}
        params = {"message": message, "configuration": {"returnImmediately": True}}
        call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
        task = self.http.post("/agents/shop/a2a", json=call).json()["result"]["task"]
        return "/agents/shop/a2a", call | {"method": "CancelTask", "params": {"id": task["id"]}}, task["contextId"]


# With the statuses that the requests get once the lock is free.
KINDS = {
    "result": {202},
    "progress": {202},
    "refused_body": {400},
    "remote_result": {202},
    "a2a_push": {202},
    "prompt": {201},
    "approval": {200, 409},
    "cancel": {200},
    "extension": {200},
    "console_action": {302},
    "eve_follow_up": {202},
    "a2a_cancel": {200},
}


@pytest.fixture(autouse=True)
def served_agent(layover, monkeypatch):
    layover.use(agent_with(serve_remote=True))
    monkeypatch.setitem(connection.settings_dict, "CONN_MAX_AGE", 0)
    monkeypatch.setattr(locked_requests, "_long_locks", {})


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(transactions, "LOCK_SECONDS", PATIENCE_SECONDS)
    monkeypatch.setattr(transactions.limited_transaction.__wrapped__, "__defaults__", (PATIENCE_SECONDS,))
    monkeypatch.setitem(settle.__kwdefaults__, "lock_seconds", PATIENCE_SECONDS)
    monkeypatch.setattr(asgi._waiting_room, "seconds", PATIENCE_SECONDS)


@pytest.fixture
def standalone(admin_user, patient):
    with socket.create_server(("127.0.0.1", 0)) as listening:
        (server := WebServer(listening)).start()
        site = Site(listening.getsockname()[1], admin_user)
        yield site
        site.http.close()
        server.stop()


@pytest.fixture
def wsgi(admin_user, patient):
    server = waitress.create_server(application, host="127.0.0.1", port=0, threads=2)
    (thread := threading.Thread(target=server.run, daemon=True)).start()
    site = Site(server.effective_port, admin_user)
    yield site
    site.http.close()
    server.task_dispatcher.shutdown()
    server.trigger.pull_trigger(server.close)
    thread.join()


def locked(session_id):
    """As a verb in a host's transaction leaves it, with its calls."""
    return held_open(lambda: (lock_session(session_id), Call.objects.filter(session=session_id).update(attempts=0)))


def statuses(sent):
    return [each.result().status_code for each in sent]


def have_ended(sent):
    return [each for each in sent if each.done()]


def blocked_connections():
    with connection.cursor() as cursor:
        return cursor.execute(BLOCKED).fetchone()[0]


@pytest.mark.parametrize("kind", KINDS)
def test_on_the_standalone_server_requests_wait_for_a_lock_and_hold_up_no_other(standalone, kind):
    path, body, session_id = getattr(standalone, kind)()

    with locked(session_id):
        sent = standalone.send(path, body)
        eventually(lambda: asgi._waiting_room.waiting == WAITING)
        assert standalone.serves_others()
        assert (have_ended(sent), blocked_connections() <= 1) == ([], True)

    assert set(statuses(sent)) == KINDS[kind]
    assert asgi._waiting_room.waiting == 0


@pytest.mark.parametrize("kind", KINDS)
def test_under_wsgi_one_request_waits_for_a_lock_and_holds_up_no_other(wsgi, kind):
    path, body, session_id = getattr(wsgi, kind)()

    with locked(session_id):
        sent = wsgi.send(path, body)
        eventually(lambda: len(have_ended(sent)) == WAITING - 1)
        assert wsgi.serves_others()
        (waiting,) = (each for each in sent if not each.done())

    others = {(each.result().status_code, each.result().headers.get("Retry-After")) for each in sent if each != waiting}
    assert others == {(202, None) if "result" in kind else (302, None) if kind == "console_action" else (503, "1")}
    assert waiting.result().status_code == min(KINDS[kind])


def test_results_that_waited_keep_their_order(standalone):
    path, _, session_id = standalone.result()

    with locked(session_id):
        sent = []
        for output in ("first", "first", "second"):
            sent.extend(standalone.send(path, output, times=1))
            eventually(lambda: asgi._waiting_room.waiting == len(sent))

    assert [each.result().json()["verdict"] for each in sent] == ["accepted", "duplicate", "conflict"]


def test_a_prompt_that_waited_is_added_once(standalone):
    path, body, session_id = standalone.prompt()

    with locked(session_id):
        sent = standalone.send(path, body, times=1)
        eventually(lambda: asgi._waiting_room.waiting)

    assert (statuses(sent), Turn.objects.filter(prompt="More.").count()) == ([201], 1)


@pytest.mark.parametrize("bound", ["MOST_FOR_A_LOCK", "MOST_IN_ALL", "seconds"])
def test_past_a_bound_a_result_is_queued_and_any_other_request_gets_a_503(standalone, layover, monkeypatch, bound):
    monkeypatch.setattr(asgi._waiting_room if bound == "seconds" else waiting_room, bound, 0)
    path, body, session_id = standalone.result()

    with locked(session_id):
        result = standalone.http.post(path, json=body, timeout=PATIENCE_SECONDS / 5)
        cancel = standalone.http.post(f"/api/v1/sessions/{session_id}/cancel", timeout=PATIENCE_SECONDS / 5)
    layover.sweep()

    assert (cancel.status_code, cancel.headers["Retry-After"]) == (503, "1")
    assert (result.status_code, result.json()["verdict"], TerminalEvent.objects.get().output) == (202, "held", "built")


@pytest.mark.parametrize("server", ["standalone", "wsgi"])
def test_keyed_events_do_not_wait_for_a_locked_session(request, layover, server):
    site, wait = request.getfixturevalue(server), parked_call("event", key="review:7")

    with locked(wait.session_id):
        sent = site.send("/api/v1/events", {"key": "review:7", "output": "fine", "event_id": "1"})
        assert (set(statuses(sent)), site.serves_others()) == ({202}, True)
    layover.sweep()

    assert fresh(wait).terminal_event.output == "fine"


def test_events_for_a_key_that_a_transaction_holds_hold_up_no_other_request(standalone):
    with held_open(lambda: engine.deliver("review:7", "first")):
        sent = standalone.send("/api/v1/events", {"key": "review:7", "output": "fine"})
        eventually(lambda: asgi._waiting_room.waiting == WAITING)
        assert standalone.serves_others()

    assert set(statuses(sent)) == {202}


def test_an_event_waits_for_its_key_even_with_no_thread_to_spare(api, monkeypatch):
    """It could be neither queued nor fetched again."""
    with held_open(lambda: engine.deliver("review:7", "first")):
        sent = in_thread(lambda: api.post("/api/v1/events", {"key": "review:7", "output": "fine"}))
        eventually(lambda: locked_requests._long_locks)
        eventually(lambda: sent.done() or waited_for_over(lock_waits.ORDINARY_SECONDS))

    assert sent.result().status_code == 202


def waited_for_over(seconds):
    with connection.cursor() as cursor:
        return cursor.execute(f"{BLOCKED} AND now() - query_start > %s", [timedelta(seconds=seconds)]).fetchone()[0]


def test_a_request_with_no_thread_to_spare_outwaits_an_ordinary_lock(api, monkeypatch):
    monkeypatch.setattr(locked_requests, "ORDINARY_SECONDS", PATIENCE_SECONDS)
    job = parked_call()

    with locked(job.session_id):
        sent = in_thread(lambda: api.post(f"/api/v1/sessions/{job.session_id}/turns", {"prompt": "More."}))
        eventually(lambda: sent.done() or waited_for_over(0.1))

    assert (sent.result().status_code, sent.result().json()["prompt"]) == (201, "More.")


def test_a_lock_that_is_known_to_be_long_is_not_waited_for_on_any_route(api, monkeypatch):
    monkeypatch.setattr(locked_requests, "REMEMBERED_SECONDS", PATIENCE_SECONDS)
    asked = parked_call("permission")

    with locked(asked.session_id):
        assert api.post(f"/api/v1/sessions/{asked.session_id}/cancel").status_code == 503
        monkeypatch.setattr(locked_requests, "ORDINARY_SECONDS", None)
        assert api.post(f"/api/v1/calls/{asked.id}/approve").status_code == 503


def test_a_long_lock_is_forgotten_once_a_request_has_got_it(api):
    path = f"/api/v1/sessions/{(job := parked_call()).session_id}/cancel"
    with locked(job.session_id):
        api.post(path)
    assert list(locked_requests._long_locks) == [job.session_id]

    assert (api.post(path).status_code, locked_requests._long_locks) == (200, {})


def test_a_body_that_was_cut_short_is_not_taken_for_an_empty_result_on_the_next_attempt(client):
    class CutShort(BytesIO):
        errors = [OSError()]

        def read(self, size):
            if self.errors:
                raise self.errors.pop()
            return b""

    job, chunked = parked_call(), {"CONTENT_LENGTH": "", "wsgi.input_terminated": True, "wsgi.input": CutShort()}

    with locked(job.session_id):
        answer = client.generic("POST", f"{job.callback_url}/result", **chunked)

    assert (answer.status_code, QueuedResult.objects.count()) == (503, 0)


def test_a_bulk_action_that_has_changed_a_row_is_not_run_again(admin_client):
    free, held = parked_call("permission"), parked_call("permission")

    with locked(held.session_id):
        page = admin_client.post(f"/admin/sessions_app/session/act/deny/?id={free.pk}&id={held.pk}", follow=True).text

    assert (f"Denied {free}." in page, f"Nothing was changed for {free}" in page) == (True, False)
    assert f"Nothing was changed for {held}. Another transaction holds its session." in page


def test_a_prompt_from_the_console_that_waited_keeps_its_file(admin_client, monkeypatch):
    monkeypatch.setattr(locked_requests, "ORDINARY_SECONDS", PATIENCE_SECONDS)
    session_id, form = parked_call().session_id, {"prompt": "Read.", "attachments": SimpleUploadedFile("a.txt", b"abc")}

    with locked(session_id):
        sent = in_thread(lambda: admin_client.post(f"/admin/sessions_app/session/act/prompt/?id={session_id}", form))
        eventually(lambda: sent.done() or waited_for_over(0.1))

    assert (sent.result().status_code, StoredAttachment.objects.get().size) == (302, 3)


def test_a_signals_receiver_waits_for_a_lock_as_long_as_usual(api):
    def prompt_another(**arguments):
        engine.send_prompt(other.session_id, "More.")

    job, other = parked_call(), parked_call()
    turn_finished.connect(prompt_another)  # held weakly, so it goes with the test

    with locked(other.session_id):
        sent = in_thread(lambda: api.post(f"/api/v1/sessions/{job.session_id}/cancel"))
        eventually(lambda: sent.done() or waited_for_over(0.1))

    assert (sent.result().status_code, other.session.turns.count()) == (200, 2)


def test_a_queued_result_is_delivered_whole_and_before_its_deadline(client, layover):
    job = parked_call()
    usage = {"inputTokens": 3, "outputTokens": 4, "cacheReadTokens": 0, "cacheWriteTokens": 0}

    with held_open(lambda: list(Call.objects.select_for_update().select_related("session"))):
        assert post(client, job, output={"log": "a\0b"}, usage=usage).json()["verdict"] == "held"
        layover.sweep()
    expire(job)
    layover.sweep()

    event = fresh(job).terminal_event
    assert (event.source, event.output, event.usage) == ("callback", {"log": "a\0b"}, usage)
    assert (Delivery.objects.get().verdict, QueuedResult.objects.count()) == ("accepted", 0)
    assert ("layover.advance", str(job.session_id)) in layover.wake_ups


def test_a_deadline_yields_to_a_result_whose_lock_ended_in_the_middle_of_the_sweep(client, layover, monkeypatch):
    monkeypatch.setattr("sessions_app.engine.worker.sweeper._deliver_queued_results", lambda: None)
    expire(job := parked_call())

    with locked(job.session_id):
        post(client, job, output="built")
    layover.sweep()

    assert fresh(job).terminal_event.output == "built"


def test_a_queued_result_comes_before_one_that_finds_the_session_free(client):
    job = parked_call()

    with locked(job.session_id):
        post(client, job, output="first")

    assert post(client, job, output="second").json()["verdict"] == "conflict"
    assert fresh(job).terminal_event.output == "first"


def test_only_what_is_result_takes_is_queued(client, layover):
    def send(**body):
        return client.post(f"{job.callback_url}/result", body, "application/json")

    layover.use(agent_with(tool(name="build", deferred=True, is_result=lambda body: body["done"])(lambda: None)))
    job = parked_call()

    with locked(job.session_id):
        assert (send(done=False).status_code, send(done=True, number=1).json()["verdict"]) == (503, "held")

    assert send(done=True, number=2).json()["verdict"] == "conflict"
    assert fresh(job).terminal_event.output == {"done": True, "number": 1}


def test_two_requests_that_find_a_queued_result_deliver_it_once(client):
    job = parked_call()
    with locked(job.session_id):
        post(client, job, output="first")

    race(*[lambda: deliver(call_for(job.token), "second")] * 2)

    assert [each.verdict for each in Delivery.objects.all()] == ["accepted", "conflict", "conflict"]


def test_a_queued_result_is_late_if_the_transaction_cancelled_its_call(client, layover):
    job = parked_call()

    with held_open(lambda: engine.cancel(job.session_id)):
        post(client, job, output="built")
    layover.sweep()

    assert (fresh(job).status, Delivery.objects.get().verdict) == ("cancelled", "late")


def test_a_queued_result_holds_no_token_and_goes_if_the_transaction_deleted_its_session(client, layover):
    job = parked_call()

    with held_open(lambda: Session.objects.all().delete()):
        post(client, job, output=job.callback_url)
        assert job.token not in str(QueuedResult.objects.get().result)
    layover.sweep()

    assert not QueuedResult.objects.exists()
