"""What is recorded of a remote agent, which every tenant that calls it may see."""

from sdk_bridge.testing import call
from sessions_app.agents import RemoteAgent
from sessions_app.models import Delegation, Peer
from tests.support.peers import fake_peer
from tests.support.shop import agent_with


def test_a_remote_agents_words_about_one_call_stay_with_that_call(layover):
    with fake_peer() as peer:
        peer.answer = lambda request: (503, {"error": "No room for: Acme's merger"})
        layover.run(agent_with(RemoteAgent("far", description="-", url=peer.url)), call("far", message="Acme's merger"))

    assert Peer.objects.get().failure == "It answered HTTP 503"
    assert "Acme's merger" in Delegation.objects.get().last_error
