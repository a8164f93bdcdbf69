"""The requests with which webhook senders check a URL, and the answer that each expects. None is a job's result."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from django.http import HttpResponse
from rest_framework.request import Request

from sdk_bridge import jsontext
from sdk_bridge.address_policy import AddressPolicy
from sdk_bridge.http import MAX_REPLY_BYTES, get_guarded, host_of
from sdk_bridge.remote import RemoteError
from sessions_app.lock_waits import stop_retrying

from .bodies import BadBody

EVENT_HEADER = re.compile(r".*-event(-key|-type)?", re.IGNORECASE)  # as in X-GitHub-Event
PING = re.compile(r"(diagnostics:)?ping(/v\d+)?")
SNS_HOST = re.compile(r"sns\.[a-z]{2}(-[a-z]+)+-\d+\.amazonaws\.com(\.cn)?")
SNS_SECONDS = 2.0


@dataclass(frozen=True)
class Handshake:
    name: str  # for its record
    text: str | None = None  # the answer, if it has to be plain text
    json: dict[str, Any] = field(default_factory=lambda: {"ok": True, "verdict": "noted"})
    headers: dict[str, str] = field(default_factory=dict)

    def response(self) -> HttpResponse:
        """Make the answer. It echoes its sender's text, so no browser may take it for a page."""
        headers = {**self.headers, "X-Content-Type-Options": "nosniff"}
        if self.text is None:
            return HttpResponse(jsontext.dumps(self.json), "application/json", headers=headers)
        return HttpResponse(jsontext.well_formed(self.text), "text/plain; charset=utf-8", headers=headers)


def handshake_in(request: Request, read_value: Callable[[], Any]) -> Handshake | None:
    """Recognise a handshake.

    `read_value` parses the body, and is called only if the method, the headers and the query do not decide.
    """
    if request.method != "POST":
        return _without_body(request)
    return _by_headers_or_query(request) or _by_body(request, read_value())


def _without_body(request: Request) -> Handshake | None:
    headers, query = request.headers, request.query_params
    if request.method == "HEAD":
        return Handshake("A check that the URL exists, as from Trello or Mandrill")
    if request.method == "OPTIONS" and (origin := headers.get("WebHook-Request-Origin")):
        allowed = {"WebHook-Allowed-Origin": origin, "WebHook-Allowed-Rate": "*"}
        return Handshake("A CloudEvents validation", headers=allowed)
    if request.method != "GET":
        return None
    if challenge := query.get("hub.challenge") or query.get("challenge"):
        return Handshake("A challenge in the query, as from Meta, WebSub or Dropbox", text=challenge)
    if challenge := headers.get("X-Okta-Verification-Challenge"):
        return Handshake("Okta's challenge", json={"verification": challenge})
    return Handshake("Mailchimp's check") if "mailchimp" in headers.get("User-Agent", "").lower() else None


def _by_headers_or_query(request: Request) -> Handshake | None:
    headers, query = request.headers, request.query_params
    if any(EVENT_HEADER.fullmatch(name) and PING.fullmatch(value) for name, value in headers.items()):
        return Handshake("A ping, as from GitHub, Bitbucket, Buildkite or CircleCI")
    if token := query.get("validationToken") or query.get("validationtoken"):
        return Handshake("Microsoft Graph's validation", text=token)
    if headers.get("X-Goog-Resource-State") == "sync":
        return Handshake("Google's sync message")
    if challenge := headers.get("Smartsheet-Hook-Challenge"):
        return Handshake("Smartsheet's challenge", headers={"Smartsheet-Hook-Response": challenge})
    return None


def _by_body(request: Request, value: Any) -> Handshake | None:
    headers = request.headers
    if not value and (secret := headers.get("X-Hook-Secret")):  # some senders put that header on every event
        return Handshake("A REST hook's secret, as from Asana", headers={"X-Hook-Secret": secret})
    match value:
        case {"zen": str(), "hook_id": _}:
            return Handshake("GitHub's ping")
        case {"type": "url_verification", "challenge": str(challenge)}:
            return Handshake("Slack's URL verification", json={"challenge": challenge})
        case {"challenge": str(challenge)} if "Twitch-Eventsub-Message-Type" in headers:
            return Handshake("Twitch's challenge", text=challenge)
        case {"challenge": str(), **rest} if not rest:
            return Handshake("A challenge, as from monday.com", json=value)
        case [{"eventType": "Microsoft.EventGrid.SubscriptionValidationEvent", "data": {"validationCode": code}}]:
            return Handshake("Azure Event Grid's validation", json={"validationResponse": code})
        case {"Type": "SubscriptionConfirmation", "SubscribeURL": str(url)}:
            return _confirm_subscription(url)
        case {"event": "endpoint.url_validation", "payload": {"plainToken": _}}:
            raise BadBody(
                "Zoom's validation has to be signed with your app's secret, which Layover does not have.",
                hint="Take Zoom's webhooks in a view of your own, and pass them to engine.deliver.",
            )
    return Handshake(name) if (name := _test_message(request, value)) else None


def _test_message(request: Request, value: Any) -> str:
    """Name a message that reports nothing, and that wants only a 200. Empty for any other."""
    match value:
        case {"verification_token": str(), **rest} if not rest:
            return "Notion's verification, whose token is in the body"
        case {"webhook_id": str(), **rest} if not rest:
            return "WooCommerce's ping"
        case {"mandrill_events": "[]"}:
            return "Mandrill's check"
        case {"ssl_check": "1"}:
            return "Slack's check of the certificate"
        case {"events": []} if "X-Hook-Signature" in request.headers:
            return "Asana's heartbeat"
        case {"type": "v2.core.event_destination.ping"}:
            return "Stripe's ping"
        case {"Type": "UnsubscribeConfirmation", "TopicArn": _}:
            return "The end of an Amazon SNS subscription"
        case {"Type": "Notification", "Message": str(message)} if '"s3:TestEvent"' in message:
            return "Amazon S3's test event"
        case {"event": {"event_type": "pagey.ping"}}:
            return "PagerDuty's ping"
    return ""


def _confirm_subscription(url: str) -> Handshake:
    """Confirm an Amazon SNS subscription, which takes a request to the URL that it names."""
    if not (SNS_HOST.fullmatch(host_of(url)) and urlsplit(url).scheme == "https"):
        raise BadBody("The SubscribeURL is not an https address of Amazon SNS, so it was not opened.")
    stop_retrying()  # or a locked session would have it confirmed again and again
    try:
        get_guarded(url, MAX_REPLY_BYTES, AddressPolicy(), SNS_SECONDS)
    except RemoteError as error:
        return Handshake(f"An Amazon SNS subscription that is not confirmed. {error}. Open its SubscribeURL by hand")
    return Handshake("An Amazon SNS subscription, which has been confirmed")
