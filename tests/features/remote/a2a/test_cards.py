"""Reading a callee's agent card."""

import io
from unittest.mock import Mock

import pytest
from django.core.management import CommandError, call_command

from sdk_bridge.a2a import card_cache
from sdk_bridge.a2a.client import A2AClient
from sessions_app.agents import RemoteAgent
from sessions_app.declarations.system_checks import check_configuration
from sessions_app.models import Peer
from tests.support.a2a_forms import interface, task
from tests.support.peers import fake_peer
from tests.support.shop import agent_with

pytestmark = [pytest.mark.no_runtime, pytest.mark.usefixtures("layover")]


def test_the_first_interface_in_common_is_used_with_its_tenant_and_version(far, step):
    far.card["supportedInterfaces"] = [
        interface(f"{far.url}/grpc", binding="GRPC"),
        interface(f"{far.url}/next", "2.0"),
        interface(f"{far.url}/ours", "1.0.3", tenant="acme"),
        interface(f"{far.url}/old", "0.3"),
    ]

    step(), step()

    posts = [each for each in far.requests if each.body]
    assert [(each.path, each.body["params"]["tenant"]) for each in posts] == [("/ours", "acme")] * 2
    assert {(each.headers["A2A-Version"], each.headers["Authorization"]) for each in far.requests} == {
        ("1.0", "Bearer the-scouts-token")
    }
    assert posts[0].body["params"]["configuration"]["returnImmediately"]


def test_with_nothing_in_common_both_sides_are_named(far, step):
    far.card["supportedInterfaces"] = [interface(far.url, binding="GRPC"), interface(far.url, "0.2.5")]

    remote, words = (
        step(),
        "offers 1.0 over GRPC, 0.2.5 over JSONRPC, and Layover speaks A2A 1.0 and 0.3 over JSONRPC",
    )

    assert (words in remote.result.output, words in Peer.objects.get().refusal) == (True, True)
    assert (Peer.objects.get().protocol, far.calls()) == (None, [])


def test_it_cannot_send_us_to_another_host(far, step):
    with fake_peer() as other:
        far.card["supportedInterfaces"] = [interface(other.url)]

        assert f"points to {other.url}" in step().result.output
        assert other.requests == []


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            {"capabilities": {"extensions": [{"uri": "urn:pay", "required": True}]}},
            "requires the extension urn:pay",
        ),
        ({"supportedInterfaces": 7}, "card cannot be read"),
        ({"supportedInterfaces": [interface("::")]}, "points to ::"),
        ({"description": "x" * 2**20}, "over 1,048,576 bytes"),
    ],
)
def test_one_that_cannot_be_used_fails_the_call_at_once(far, step, change, words):
    far.card |= change

    assert (words in step().result.output, far.calls()) == (True, [])


def test_a_redirect_is_not_followed(far, step):
    far.answer = lambda request: (307, {})

    assert ("no agent card at" in step().result.output, len(far.requests)) == (True, 1)


def cards_read(far):
    return sum(each.body is None for each in far.requests)


@pytest.mark.parametrize(
    ("header", "count"),
    [("public, Max-Age=60", 1), ("max-age=0", 3), ("max-age=60, no-store", 3), ("s-maxage=60", 3), ("", 3)],
)
def test_polls_use_a_kept_card_if_its_server_allows_that(far, step, header, count):
    far.headers = {"Cache-Control": header}
    step(), step(), step()

    assert (len(far.calls()), cards_read(far)) == (3, count)


def test_a_card_is_kept_no_longer_than_the_limit(far, step, monkeypatch):
    monkeypatch.setattr(card_cache, "LONGEST_SECONDS", 0)
    far.headers = {"Cache-Control": "max-age=86400"}
    step(), step()

    assert cards_read(far) == 2


def test_a_kept_card_serves_no_start_no_cancel_and_no_other_credentials(far):
    far.headers = {"Cache-Control": "max-age=60"}
    for _ in range(2):
        A2AClient(far.url).create("Hi.", operation_id="op", reply_to=None, schema=None)
    A2AClient(far.url).cancel("far")
    A2AClient(far.url, token="another").poll("far")

    assert cards_read(far) == 4


def test_a_poll_finds_an_interface_that_has_moved(far, step):
    far.headers, answer = {"Cache-Control": "max-age=60"}, far.answer
    step()
    far.card["supportedInterfaces"] = [interface(f"{far.url}/moved")]
    far.answer = lambda request: (404, {}) if request.path == "/rpc" else answer(request)
    far.results["GetTask"] = task("COMPLETED", {"text": "7"})

    assert (step().state, step().result.output) == ("pending", "7")


def test_the_doctor_reads_it_and_starts_nothing(far, step):
    def diagnosis():
        with pytest.raises(CommandError):  # there is no worker
            call_command("doctor", stdout=(said := io.StringIO()))
        return said.getvalue()

    assert "ok    remote agent scout of shop: A2A 1.0, push notifications" in diagnosis()
    far.card["supportedInterfaces"] = []
    assert "FAIL  remote agent scout of shop: Its agent card offers no interface" in diagnosis()
    assert far.calls() == []


def test_without_the_extra_a_declaration_names_it_and_so_do_the_routes(layover, client, monkeypatch):
    monkeypatch.setattr("sdk_bridge.a2a.protocol.find_spec", Mock(return_value=None))
    by_eve = RemoteAgent("eve", description="-", url="https://eve.example")
    layover.use(agent_with(by_eve, RemoteAgent("far", description="-", url="https://far.example", protocol="a2a")))

    (fault,) = check_configuration()

    assert (fault.msg, fault.hint) == ("far speaks a2a, which is not installed.", "Install the extra `layover[a2a]`.")
    assert "layover[a2a]" in client.post("/agents/shop/a2a").json()["error"]
