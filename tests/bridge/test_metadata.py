"""Callback metadata and the address guard. Nothing here connects to anything."""

import socket

import pytest

from sdk_bridge.address_policy import AddressPolicy
from sdk_bridge.eve.requests import InvalidRequest, parse_callback_metadata, parse_message
from sdk_bridge.remote import RemoteError

MISMATCH = "callback.url: Callback url token must match callback token."
RELATIVE = "callback.url: Callback url must be absolute."
PRIVATE = "callback.url: Callback url host must not be a private or reserved address."
BARRED = "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 169.254.1.1 172.16.0.1 192.168.1.1 198.18.0.1 224.0.0.1 240.0.0.1"
BARRED_6 = ":: ::1 fc00::1 fe80::1 fec0::1 ff0e::1 ::ffff:10.0.0.1 64:ff9b::10.0.0.1 2002:a00:1::1 ::10.0.0.1"


def parse(url, policy=None, **fields):
    value = {"callId": "c", "subagentName": "s", "token": "a:b", "url": url, **fields}
    return parse_callback_metadata(value, policy or AddressPolicy())


def test_a_prefix_a_query_an_encoded_token_and_unknown_keys_are_fine():
    url = "https://caller.example/eve/v1/callback/x/eve/v1/callback/a%3Ab?v=3"

    assert parse(url, taskId="t").url == url


@pytest.mark.parametrize(
    ("url", "fields", "reasons"),
    [
        ("/eve/v1/callback/a:b", {}, RELATIVE),
        ("file://host/eve/v1/callback/a:b", {}, RELATIVE),
        ("http://host:port/eve/v1/callback/a:b", {}, RELATIVE),
        ("http://u:p[w@caller.example/eve/v1/callback/a:b", {}, RELATIVE),
        ("https://caller.example/eve/v1/callback/a:b/", {}, MISMATCH),
        ("https://caller.example/eve/v1/callback/other", {}, MISMATCH),
        ("https://caller.example/hook/a:b", {}, MISMATCH),
        ("http://10.0.0.1/hook", {}, f"{MISMATCH}; {PRIVATE}"),
        ("-", {"callId": ""}, "callback.callId: Too small: expected string to have >=1 characters"),
        ("-", {"token": None}, "callback.token: Invalid input: expected string"),
    ],
)
def test_a_refusal_has_eves_words(url, fields, reasons):
    with pytest.raises(InvalidRequest) as caught:
        parse(url, **fields)

    assert str(caught.value) == f"Invalid callback metadata: {reasons}"


@pytest.mark.parametrize("address", f"{BARRED} {BARRED_6}".split())
def test_an_address_that_is_not_public_is_barred_as_a_literal_and_behind_a_name(address, monkeypatch):
    url = f"http://{f'[{address}]' if ':' in address else address}/eve/v1/callback/a:b"
    answers = [(0, 0, 0, "", (each, 0)) for each in ("93.184.216.34", address)]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments, **options: answers)

    with pytest.raises(InvalidRequest, match="private or reserved"):
        parse(url)
    with pytest.raises(RemoteError, match="private or reserved"):
        AddressPolicy().resolve("caller.example")
    assert parse(url, AddressPolicy(hosts=(address,))).url == url


def test_allowing_loopback_allows_nothing_else():
    policy = AddressPolicy(loopback=True)

    assert [policy.allows(host) for host in ("localhost", "::1", "10.0.0.1", "93.184.216.34")] == [
        True,
        True,
        False,
        True,
    ]
    assert not AddressPolicy().allows("localhost")


def test_a_message_in_parts_is_joined():
    parts = [{"type": "text", "text": text} for text in ("One.", "Two.")]

    assert parse_message({"message": parts}, AddressPolicy()).text == "One.\nTwo."


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ([], "Expected a JSON object."),
        ({"message": "Hi.", "outputSchema": []}, "'outputSchema' to be a JSON object"),
        ({"message": "Hi.", "operationId": 7}, "to be strings"),
        ({"message": "Hi.", "callback": "https://caller.example"}, "callback: Expected an object."),
        ({"message": "Hi.", "callback": {"callId": "c" * 2049}}, "callback.callId: Too big"),
    ],
)
def test_a_malformed_request_names_its_fault(body, words):
    with pytest.raises(InvalidRequest, match=words):
        parse_message(body, AddressPolicy())
