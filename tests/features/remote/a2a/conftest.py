"""A callee with cards and answers that the official server cannot be made to give."""

import pytest

from sdk_bridge.a2a import card_cache
from sessions_app.agents import RemoteAgent
from sessions_app.models import Delegation
from tests.support.a2a_forms import interface, task
from tests.support.rows import fresh, remote_call
from tests.support.shop import agent_with, past


@pytest.fixture
def far(peer):
    """`card` is its card, and `results` has for each method a result, or a function that gives the whole answer."""

    def answer(request):
        if request.body is None:
            return (200, peer.card) if request.path == "/.well-known/agent-card.json" else (404, {})
        found = peer.results[request.body["method"]]
        return 200, {
            "jsonrpc": "2.0",
            "id": 1,
            **(found(request.body["params"]) if callable(found) else {"result": found}),
        }

    peer.card = {
        "name": "far",
        "supportedInterfaces": [interface(f"{peer.url}/rpc")],
        "capabilities": {"pushNotifications": True},
    }
    peer.results = {
        "SendMessage": {"task": task("WORKING")},
        "GetTask": task("WORKING"),
        "CancelTask": task("CANCELED"),
    }
    card_cache._kept.clear()  # an earlier test's server may have had this port
    peer.answer, peer.calls = answer, lambda: [each.body for each in peer.requests if each.body]
    return peer


@pytest.fixture
def step(layover, far):
    """Takes the next step of one remote call, and returns the call."""
    layover.use(
        agent_with(RemoteAgent("scout", description="-", url=far.url, protocol="a2a", token="the-scouts-token"))
    )
    remote = remote_call()

    def step():
        Delegation.objects.update(due_at=past())
        layover.worker.perform("layover.tend_remote", remote.id)
        return fresh(remote)

    return step
