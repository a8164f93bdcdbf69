"""Tests with the real Sentry SDK. It patches Django for good, so tests/test_sentry.py runs them in a process apart."""

import logging
import urllib.request
from dataclasses import replace

import httpx
import pytest
import sentry_sdk
from asgiref.sync import async_to_sync
from django.core.asgi import get_asgi_application
from rest_framework.authtoken.models import Token
from sentry_sdk.integrations.logging import LoggingIntegration

from sdk_bridge.testing import call
from sessions_app.agents import Provider, RemoteAgent, ToolContext, tool
from sessions_app.engine.callbacks import deliveries
from sessions_app.features.remote import callee
from sessions_app.redaction import new_token
from tests.support.peers import fake_peer, this_layover
from tests.support.rows import user_with
from tests.support.shop import agent_with

KEY = "sk-" + "the-tenants-own-key"  # in parts, since Sentry sends lines of source
THEIRS = "their:" + "made-up-token"


class InMemory(sentry_sdk.Transport):
    def __init__(self):
        super().__init__()
        self.envelopes = []

    def capture_envelope(self, envelope):
        self.envelopes.append(envelope.serialize().decode())

    def sent(self):
        sentry_sdk.flush()
        return "\n".join(self.envelopes)


def start_sentry(**options):
    """After Django has started, which is the harder order."""
    transport = InMemory()
    dsn = "http://key@127.0.0.1:1/1"
    options["integrations"] = [LoggingIntegration(event_level=logging.ERROR)]
    sentry_sdk.init(dsn, transport=transport, traces_sample_rate=1, attach_stacktrace=True, **options)
    return transport


@pytest.fixture
def sentry():
    return start_sentry()


@pytest.fixture
def site(sentry, layover, configure):
    with this_layover() as server:
        configure(PUBLIC_URL=server.url)
        yield server


def break_down(*arguments, **options):
    raise RuntimeError("It broke down.")


def test_requests_to_a_callback_url(sentry, site, layover, shop, monkeypatch):
    job = layover.run(shop.agent, call("build")).calls.get()

    async def over_asgi():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(get_asgi_application())) as client:
            return (await client.post(f"{job.callback_url}/nowhere", json={})).status_code

    statuses = [async_to_sync(over_asgi)(), httpx.post(f"{job.callback_url}/result", json=job.callback_url).status_code]
    monkeypatch.setattr(deliveries, "deliver", break_down)
    statuses.append(httpx.post(f"{job.callback_url}/result", json={"url": job.callback_url}).status_code)

    sent = sentry.sent()
    assert (statuses, job.token[4:20] in sent) == ([404, 202, 500], False)
    assert ("/eve/v1/callback/[redacted]/result" in sent, "It broke down." in sent) == (True, True)


def test_requests_and_errors_of_a_handler(sentry, site, layover):
    @tool(deferred=True)
    def build(ctx: ToolContext) -> None:
        key = KEY
        with sentry_sdk.start_span(name="build"):
            httpx.post(f"{peer.url}/jobs", params={"notify": ctx.callback_url}, json={})
            urllib.request.urlopen(f"{peer.url}/jobs/{ctx.callback_url}").close()
        try:
            httpx.post(f"{ctx.callback_url}/nowhere").raise_for_status()
        except httpx.HTTPError:
            logging.getLogger("shop").exception("No job for %s", ctx.callback_url, extra={"context": vars(ctx)})
        raise ValueError(f"{key} is refused")

    provider = Provider(base_url="https://models.example/v1", api_key=KEY)
    with fake_peer() as peer:
        agent = agent_with(build, configure=lambda agent, session: replace(agent, provider=provider))
        job = layover.run(agent, call("build")).calls.get()

    sent = sentry.sent()
    assert (job.token[4:20] in sent, KEY in sent) == (False, False)
    assert ("No job for" in sent, f"{peer.url}/jobs" in sent, "[redacted] is refused" in sent) == (True, True, True)


def test_a_delegation_from_both_sides(sentry, site, layover, monkeypatch):
    key = Token.objects.create(user=user_with("delegate_session")).key
    layover.use(replace(agent_with(serve_remote=True), name="far"))
    far = RemoteAgent("far", description="-", url=f"{site.url}/agents/far", token=key)

    turn = layover.run(agent_with(far), call("far", message=layover.model.script("Hello.")))
    sentry_sdk.capture_message("With its breadcrumbs")

    sent = sentry.sent()
    assert (turn.state, turn.calls.get().token[4:20] in sent, "/agents/far/" in sent) == ("completed", False, True)


def test_the_token_of_a_caller_whose_request_fails(sentry, site, layover, monkeypatch):
    headers = {"Authorization": f"Bearer {Token.objects.create(user=user_with('delegate_session')).key}"}
    layover.use(agent_with(serve_remote=True))
    url = f"{site.url}/eve/v1/callback/{THEIRS.replace(':', '%3A')}"
    body = {"message": "Go.", "callback": {"callId": "c1", "subagentName": "worker", "token": THEIRS, "url": url}}
    monkeypatch.setattr(callee, "start_session", break_down)

    status = httpx.post(f"{site.url}/agents/shop/eve/v1/session", json=body, headers=headers).status_code

    sent = sentry.sent()
    assert (status, "It broke down." in sent, THEIRS[6:] in sent) == (500, True, False)


def test_a_projects_own_hook_still_decides_and_needs_no_request():
    token = new_token()
    sentry = start_sentry(
        before_send=lambda event, hint: None if event["level"] == "info" else {**event, "dist": token}
    )

    sentry_sdk.capture_message("Dropped", "info")
    sentry_sdk.capture_message(f"Kept {token[:-1]}", "error")

    sent = sentry.sent()
    assert (sent.count('"type":"event"'), "Kept [redacted]" in sent, token[4:20] in sent) == (1, True, False)
