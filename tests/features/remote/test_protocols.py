"""The engine with a remote protocol that is not eve's."""

import httpx
import pytest

from sdk_bridge.remote import AfterSending, CallerMessage, OutboundPost, Outcome, Receipt, RemoteStatus, ReplyTo, Terms
from sdk_bridge.remote_interface import RemoteClient, RemoteProtocol
from sdk_bridge.remote_protocols import PROTOCOLS
from sdk_bridge.testing import call
from sessions_app.agents import RemoteAgent
from sessions_app.declarations.system_checks import check_configuration
from sessions_app.features.remote import callee
from sessions_app.models import Delegation, OutboundCallback
from tests.support.shop import agent_with, skip_back_off


class TicketClient(RemoteClient):
    def __init__(self, url):
        self.url = url

    def create(self, message, *, operation_id, reply_to, schema):
        return Receipt(httpx.post(f"{self.url}/open", json=message).json(), version=7, calls_back=False)

    def poll(self, session_id):
        return RemoteStatus(Outcome(True, httpx.get(f"{self.url}/{session_id}").json()))

    def cancel(self, session_id):
        httpx.post(f"{self.url}/{session_id}/cancel")

    def end(self, session_id):
        httpx.post(f"{self.url}/{session_id}/close")


class Tickets(RemoteProtocol):
    name = "tickets"

    def client(self, url, *, token, basic_auth):
        return TicketClient(url)

    def version_name(self, version):
        return f"tickets v{version}"

    def result_post(self, to, dialect, session_id, outcome):
        return OutboundPost(to.url, {"ticket": to.call_id, "reply": outcome.output})

    def after_sending(self, reply, attempts):
        return AfterSending.DELIVERED if reply.fields.get("thanks") else AfterSending.TRY_AGAIN


@pytest.fixture
def tickets(monkeypatch):
    monkeypatch.setitem(PROTOCOLS, "tickets", Tickets())


def test_it_is_called_polled_and_ended(layover, peer, tickets, admin_client):
    peer.answer = lambda request: (200, "t1" if request.path == "/open" else "Mended.")
    desk = RemoteAgent("desk", description="-", url=peer.url, protocol="tickets")
    turn = layover.run(agent_with(desk), call("desk", message="It is broken."))
    assert Delegation.objects.get().state == "started"

    skip_back_off(layover)

    assert (layover.resume(turn).state, layover.model.requests[-1].results) == ("completed", ["Mended."])
    assert [request.path for request in peer.requests] == ["/open", "/t1", "/t1/close"]
    assert Delegation.objects.get().state == "ended"
    assert "tickets v7" in admin_client.get("/admin/sessions_app/peer/").text


def test_its_caller_gets_the_result_in_its_own_form(layover, shop, peer, tickets, configure):
    configure(PUBLIC_URL="http://127.0.0.1:0")
    answers = [{}, {"thanks": True}]
    peer.answer = lambda request: (200, answers.pop(0))
    message = CallerMessage(layover.model.script("Mended."), "", None, ReplyTo("t1", "desk", peer.url))

    callee.accept(layover.use(shop.agent), "1", "them", Terms("tickets", 7, ("plain",)), message)
    layover.work()
    skip_back_off(layover)
    layover.work()

    assert [request.body for request in peer.requests] == [{"ticket": "t1", "reply": "Mended."}] * 2
    assert OutboundCallback.objects.get().state == "delivered"


@pytest.mark.no_runtime
def test_an_unknown_protocol_fails_a_system_check(layover):
    layover.use(agent_with(RemoteAgent("desk", description="-", url="https://desk.example", protocol="tickets")))

    (fault,) = check_configuration()

    assert (fault.msg, fault.hint) == ("desk has the unknown protocol 'tickets'.", "Choose from: eve, a2a.")
