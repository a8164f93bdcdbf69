"""A stream ends once its user may no longer read it."""

import asyncio
import json
from itertools import islice

import pytest
from django.contrib.auth.models import User
from django.db import OperationalError
from django.test import AsyncClient, Client
from rest_framework.authtoken.models import Token

from sessions_app import engine
from sessions_app.engine.streams.loop import FollowingLoop
from sessions_app.features.remote.statuses import StatusFollower
from sessions_app.models import Turn
from sessions_app.web import stream_access
from tests.support.ag_ui import user
from tests.support.rows import user_with
from tests.support.shop import agent_with

pytestmark = pytest.mark.no_runtime

COOKIES = ["rest_framework.authentication.SessionAuthentication"]
RUN = {"threadId": "t", "runId": "r", "messages": [user("Hello.")]}
A2A = {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "Hello."}]}}


@pytest.fixture(autouse=True)
def site(layover, configure, monkeypatch):
    layover.use(agent_with(serve_chat=True, serve_remote=True))
    configure(API_AUTHENTICATION=COOKIES, STAFF_SESSIONS=f"{__name__}.not_moved", WSGI_STREAMS=5)
    monkeypatch.setattr(stream_access, "RECHECK_SECONDS", 0)
    for follower in (FollowingLoop, StatusFollower):
        monkeypatch.setattr(follower, "silence_seconds", 0.001)


def not_moved(user, sessions):
    return sessions if user.last_name != "moved" else sessions.none()


def signed_in(person):
    (browser := Client(enforce_csrf_checks=True, headers={"X-CSRFToken": "a" * 32})).force_login(person)
    browser.cookies["csrftoken"] = "a" * 32
    return browser


def rest_of(response, change):
    """What a stream that is healthy and open sends after `change`. It has to end."""
    chunks = iter(response.streaming_content)
    assert (response.status_code, len(list(islice(chunks, 5)))) == (200, 5)
    change()
    Turn.objects.update(prompt="Written afterwards.")
    rest = list(islice(chunks, 5))
    response.close()
    assert len(rest) == 1
    return json.loads(rest[0].removeprefix(b"data: "))


def change_user(**fields):
    return lambda: User.objects.update(**fields)


def test_it_is_checked_well_within_a_minute(monkeypatch):
    monkeypatch.undo()

    assert stream_access.RECHECK_SECONDS + FollowingLoop.silence_seconds < 60


@pytest.mark.parametrize("how", ["logout", "password", "deactivation", "deletion"])
def test_a_chat_ends_with_its_login(how):
    browser = signed_in(user_with(staff=False))
    changes = {
        "logout": browser.logout,
        "password": change_user(password="another"),
        "deactivation": change_user(is_active=False),
        "deletion": User.objects.all().delete,
    }

    last = rest_of(browser.post("/agents/shop/ag-ui", RUN, "application/json"), changes[how])

    assert (last["type"], last["code"]) == ("RUN_ERROR", "not_authenticated")


@pytest.mark.parametrize("how", ["token", "permission", "scope"])
@pytest.mark.parametrize("is_owner_too", [False, True])
def test_a_turns_stream_ends_when_its_reader_would_be_shown_less(api_as, how, is_owner_too):
    person = user_with("view_session")
    turn = engine.start_session("shop", "Hello.", owner=person if is_owner_too else None).turns.get()
    changes = {
        "token": Token.objects.all().delete,
        "permission": person.user_permissions.clear,
        "scope": change_user(last_name="moved"),
    }

    assert rest_of(api_as(person).get(f"/api/v1/turns/{turn.pk}/stream"), changes[how])["type"] == "RUN_ERROR"


@pytest.mark.parametrize("how", ["logout", "staff", "scope"])
def test_the_consoles_stream_ends_too(how):
    browser, session = signed_in(user_with("view_session")), engine.start_session("shop", "Hello.")
    changes = {"logout": browser.logout, "staff": change_user(is_staff=False), "scope": change_user(last_name="moved")}

    response = browser.get(f"/admin/sessions_app/session/{session.pk}/stream/1/")

    assert rest_of(response, changes[how])["type"] == "RUN_ERROR"


@pytest.mark.parametrize("method", ["SendStreamingMessage", "SendMessage"])
def test_an_a2a_client_gets_an_error_once_its_token_is_gone(api_as, method):
    body = {"jsonrpc": "2.0", "id": 7, "method": method, "params": A2A}
    response = api_as(user_with("delegate_session")).post("/agents/shop/a2a", body, headers={"A2A-Version": "1.0"})

    last = rest_of(response, Token.objects.all().delete)

    assert (last["id"], last["error"]["message"]) == (7, stream_access.LOST)


def test_a_stream_on_an_event_loop_ends_too(transactional_db):
    person = user_with(staff=False)

    async def chunks():
        await (browser := AsyncClient()).aforce_login(person)
        response, got = await browser.post("/agents/shop/ag-ui", RUN, "application/json"), []
        async for chunk in response.streaming_content:
            got.append(chunk)
            if len(got) == 5:
                await browser.alogout()
            if len(got) == 10:
                break
        return got

    got = asyncio.run(chunks())

    assert (len(got), b"not_authenticated" in got[-1]) == (6, True)


def test_it_outlasts_a_database_that_is_down_but_no_other_failure(rf, caplog):
    def fails_with(error):
        def authorize():
            raise error

        (request := rf.get("/")).user = user_with()
        return stream_access.Access(request, authorize).still_holds()

    assert [fails_with(OperationalError()), fails_with(KeyError("the-cause"))] == [True, False]
    assert "the-cause" in caplog.text
