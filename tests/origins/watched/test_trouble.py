import json
from datetime import timedelta

import pytest
from django.core import serializers
from django.db.models import F

from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import CopilotServer
from sessions_app.declarations import registry
from sessions_app.declarations.system_checks import check_configuration
from sessions_app.models import Runtime, Turn
from sessions_app.origins.watched.models import WatchedServer, WatchedSession
from tests.support.events import raw_events
from tests.support.headless import TOKEN, Headless
from tests.support.network import free_port
from tests.support.waiting import eventually
from tests.support.watcher import Watcher, turn_of

pytestmark = [pytest.mark.programs, pytest.mark.no_runtime]

OVERVIEW, RUNTIMES = "/admin/sessions_app/", "/admin/sessions_app/runtime/"


def answering(method, **reply):
    return lambda message, request: {"id": message["id"], **reply} if request.get("method") == method else message


SPOILERS = {
    "protocol 4": (answering("connect", result={"protocolVersion": 4, "version": "9.0.0"}), "protocol refused"),
    "silence": (lambda message, request: None, "Server hangs"),
    "silence later": (lambda message, request: None if request.get("method") == "ping" else message, "Server hangs"),
    "a web page": (lambda *_: b"HTTP/1.1 400 No\r\nContent-Length: 6\r\n\r\n<html>", "Server sends garbage"),
    "a huge frame": (lambda *_: b"Content-Length: 99999999999\r\n\r\n", "Server sends garbage"),
    "a wrong shape": (answering("session.list", result={"sessions": 7}), "Server sends garbage"),
    "a wrong hello": (answering("connect", result=[1]), "Server sends garbage"),
    "an echo": (answering("connect", error={"code": 1, "message": f"Who is {TOKEN}?"}), "Server sends garbage"),
}


def everything_stored():
    return serializers.serialize("json", [*WatchedServer.objects.all(), *Runtime.objects.all()])


@pytest.mark.parametrize("fault", SPOILERS)
def test_a_fault_is_named_harms_no_other_server_and_passes(
    server, owner, tap, watch, admin_client, configure, caplog, fault
):
    configure(LEASE_SECONDS=2)
    tap.spoil, title = SPOILERS[fault]
    watch(name="good")
    with Watcher(tap, "bad") as bad:
        eventually(lambda: title in admin_client.get(OVERVIEW).text)
        owner.run(owner.create(), "Done.")
        eventually(Turn.objects.filter(session__agent="good", state="completed").exists)
        assert TOKEN not in caplog.text + everything_stored() + admin_client.get(RUNTIMES).text

        tap.spoil = lambda message, request: message

        eventually(Turn.objects.filter(session__agent="bad", state="completed").exists)
        eventually(lambda: bad.row.is_followed and title not in admin_client.get(OVERVIEW).text)


@pytest.mark.parametrize("token", ["", "not-the-token-of-this-server"])
def test_a_wrong_token_is_named_and_tried_ever_more_rarely(server, tap, layover, admin_client, caplog, token):
    with Watcher(tap, token=token) as watcher:
        eventually(lambda: (row := watcher.row) and row.attempts == 3 and row.due_at)

        assert (watcher.row.due_at - watcher.row.failing_since).total_seconds() >= 1 + 2 + 4
        assert tap.connections == 3
        assert "Server refuses the token" in admin_client.get(OVERVIEW).text
        assert "COPILOT_CONNECTION_TOKEN" in admin_client.get(RUNTIMES).text
        assert caplog.text.count("cannot be watched") == 1
        assert "not-the-token" not in caplog.text + everything_stored() + repr(watcher.declaration)


def test_a_server_with_no_token(layover):
    with Headless(token="") as server, Watcher(server, "open") as right, Watcher(server, "keyed", token=TOKEN) as wrong:
        right.connected()
        assert "has no token" in eventually(lambda: wrong.row and wrong.row.last_error)


def test_a_server_that_is_down(server, layover, admin_client, api):
    with Watcher(server, address=f"127.0.0.1:{free_port()}"):
        eventually(lambda: "Server is down" in admin_client.get(OVERVIEW).text)

        assert "has never been heard" in admin_client.get(RUNTIMES).text
        assert 'layover_server_silence_seconds{server="prod"}' in api.get("/metrics").text


def test_a_session_that_cannot_be_read_holds_up_no_other(owner, tap, watch, admin_client):
    bad, good = owner.create(), owner.create()

    def spoil(message, request):
        is_bad = request.get("params", {}).get("sessionId") == bad.session_id and "events" in message.get("result", {})
        return {**message, "result": {**message["result"], "events": [7]}} if is_bad else message

    tap.spoil = spoil
    watch(address=tap.address)
    owner.run(bad, "Late.")
    eventually(lambda: "Session cannot be read" in admin_client.get(OVERVIEW).text)
    owner.run(good, "Done.")
    turn_of(good)

    tap.spoil = lambda message, request: message

    assert turn_of(bad).output == "Late."
    assert tap.connections == 1
    eventually(lambda: not WatchedSession.objects.filter(failures__gt=0).exists())


def test_unknown_events_and_odd_fields_pass(owner, tap, watch, admin_client):
    def spoil(message, request):
        for event in message.get("result", {}).get("events", []):
            if event["type"] == "system.message":
                event.update(type="weather.changed", data={"to": "rain\0\ud800"}, timestamp="soon")
            elif event["type"].startswith(("tool.", "external_tool.")):
                event["data"] = {key: [] for key in event["data"]}
        return message

    tap.spoil = spoil
    watch(address=tap.address)
    owner.run(session := owner.create(), call("look", value=1), "Done.")

    turn = turn_of(session)
    assert json.dumps(raw_events(type="weather.changed")[0].data) == '{"to": "rain\\u0000\\ud800"}'
    assert "Done." in admin_client.get(f"{OVERVIEW}session/{turn.session_id}/change/").text


def test_one_worker_follows_at_a_time_and_another_takes_over(server, owner, tap, watch):
    with Watcher(tap) as first:
        first.connected()
        watch(address=tap.address)
        owner.run(session := owner.create(), "First.")
        turn_of(session)
        assert tap.connections == 1
    owner.run(session, "Second.")

    assert (turn_of(session, 2).output, tap.connections) == ("Second.", 2)


def test_a_watcher_that_was_replaced_writes_nothing(server, owner, watch, caplog):
    watch()
    WatchedServer.objects.update(fence=F("fence") + 1)

    owner.run(owner.create(), "Done.")

    eventually(lambda: "Another worker took over" in caplog.text)
    assert not WatchedSession.objects.exists()


def test_the_turns_of_a_server_that_is_given_up_can_be_cancelled(server, owner, layover, admin_client):
    with Watcher(server):
        owner.ask(session := owner.create(), call("refund", value=1))
        turn = turn_of(session, state="parked")
    WatchedServer.objects.update(**{name: F(name) - timedelta(hours=1) for name in ("heard_at", "due_at")})
    assert "Server is not watched" in admin_client.get(OVERVIEW).text
    assert "No worker follows it" in admin_client.get(f"{OVERVIEW}session/{turn.session_id}/change/").text

    engine.cancel(turn.session)

    assert turn_of(session, state="cancelled").calls.get().status == "cancelled"
    assert "Server is not watched" not in admin_client.get(OVERVIEW).text


@pytest.mark.parametrize(
    ("declared", "fault"),
    [
        ({"address": "localhost"}, "HOST:PORT"),
        ({"address": "localhost:70000"}, "HOST:PORT"),
        ({"address": "me:hunter2@localhost:1"}, "HOST:PORT"),
        ({"token": None}, "`token` must be text"),
        ({"token": "short"}, "short enough to guess"),
        ({"steer": "false"}, "True or False"),
        ({"tools": [print]}, "only with steer=True"),
        ({"tools": [print], "steer": True}, "is not a tool"),
        ({"address": " HTTP://[::1]:4321/\n"}, ""),
    ],
)
def test_a_declaration_is_checked(declared, fault):
    with registry.registered(CopilotServer("prod", **{"address": "localhost:4321"} | declared)):
        found = "".join(map(str, check_configuration()))

    assert fault in found and bool(found) == bool(fault) and "hunter2" not in found
