"""The requests with which webhook senders check a URL, in the shapes that their documentation gives."""

import json

import pytest

from sdk_bridge.remote import RemoteError
from sessions_app.api import handshakes
from tests.support.rows import everything_stored, fresh

pytestmark = pytest.mark.no_runtime

NOTED = {"ok": True, "verdict": "noted"}
CODE = "<b>3eZ+brw 1"
IN_URL = "%3Cb%3E3eZ%2Bbrw%201"
GRID = [{"eventType": "Microsoft.EventGrid.SubscriptionValidationEvent", "data": {"validationCode": CODE}}]
SNS = "https://sns.us-west-2.amazonaws.com/?Action=ConfirmSubscription&Token=2336"

# By sender: its method, query, headers and body, and then the body and the headers that it expects.
SENDERS = {
    "GitHub": ("POST", "", {"X-GitHub-Event": "ping"}, {"zen": "Simple.", "hook_id": 1}, NOTED, {}),
    "GitHub, as a form": ("POST", "", {}, "payload=%7B%22zen%22%3A%22A%22%2C%22hook_id%22%3A1%7D", NOTED, {}),
    "Bitbucket": ("POST", "", {"X-Event-Key": "diagnostics:ping"}, {"test": True}, NOTED, {}),
    "Buildkite": ("POST", "", {"X-Buildkite-Event": "ping"}, {"event": "ping"}, NOTED, {}),
    "CircleCI": ("POST", "", {"Circleci-Event-Type": "ping"}, {"type": "ping"}, NOTED, {}),
    "Snyk": ("POST", "", {"X-Snyk-Event": "ping/v0"}, {"webhookId": "1"}, NOTED, {}),
    "Slack": ("POST", "", {}, {"type": "url_verification", "token": "t", "challenge": CODE}, {"challenge": CODE}, {}),
    "Slack's certificate check": ("POST", "", {}, "ssl_check=1&token=t", NOTED, {}),
    "monday.com": ("POST", "", {}, {"challenge": CODE}, {"challenge": CODE}, {}),
    "Twitch": (
        *("POST", "", {"Twitch-Eventsub-Message-Type": "webhook_callback_verification"}),
        *({"challenge": CODE, "subscription": {}}, CODE, {}),
    ),
    "Microsoft Graph": ("POST", f"?validationToken={IN_URL}", {}, "", CODE, {}),
    "Event Grid": ("POST", "", {"aeg-event-type": "SubscriptionValidation"}, GRID, {"validationResponse": CODE}, {}),
    "CloudEvents": (
        "OPTIONS",
        "",
        {"WebHook-Request-Origin": "a.test"},
        "",
        NOTED,
        {"WebHook-Allowed-Origin": "a.test"},
    ),
    "Meta": ("GET", f"?hub.mode=subscribe&hub.challenge={IN_URL}&hub.verify_token=v", {}, "", CODE, {}),
    "Dropbox": ("GET", f"?challenge={IN_URL}", {}, "", CODE, {"X-Content-Type-Options": "nosniff"}),
    "Okta": ("GET", "", {"X-Okta-Verification-Challenge": CODE}, "", {"verification": CODE}, {}),
    "Asana": ("POST", "", {"X-Hook-Secret": "the-secret"}, "", NOTED, {"X-Hook-Secret": "the-secret"}),
    "Asana's heartbeat": ("POST", "", {"X-Hook-Signature": "ab"}, {"events": []}, NOTED, {}),
    "Smartsheet": (
        "POST",
        "",
        {"Smartsheet-Hook-Challenge": "c"},
        {"webhookId": 1},
        NOTED,
        {"Smartsheet-Hook-Response": "c"},
    ),
    "Google": ("POST", "", {"X-Goog-Resource-State": "sync"}, "", NOTED, {}),
    "Trello": ("HEAD", "", {}, "", "", {}),
    "Mailchimp": ("GET", "", {"User-Agent": "MailChimp.com WebHook Validator"}, "", NOTED, {}),
    "Mandrill": ("POST", "", {}, "mandrill_events=%5B%5D", NOTED, {}),
    "Notion": ("POST", "", {}, {"verification_token": "secret_a"}, NOTED, {}),
    "WooCommerce": ("POST", "", {}, "webhook_id=12", NOTED, {}),
    "Stripe": ("POST", "", {}, {"id": "evt_1", "type": "v2.core.event_destination.ping"}, NOTED, {}),
    "PagerDuty": ("POST", "", {}, {"event": {"event_type": "pagey.ping"}}, NOTED, {}),
    "S3": ("POST", "", {}, {"Type": "Notification", "Message": '{"Event":"s3:TestEvent"}'}, NOTED, {}),
}


def send(client, job, body, *, method="POST", route="/result", headers=None):
    kind = "application/x-www-form-urlencoded" if isinstance(body, str) else "application/json"
    text = body if isinstance(body, str) else json.dumps(body)
    return client.generic(method, job.callback_url + route, text, kind, headers=headers)


@pytest.mark.parametrize("route", ["/result", "/failure"])
@pytest.mark.parametrize("sender", SENDERS)
def test_a_handshake_is_answered_and_recorded_and_the_real_event_then_settles(client, job, sender, route):
    method, query, headers, body, expected, expected_headers = SENDERS[sender]

    response = send(client, job, body, method=method, route=route + query, headers=headers)

    assert (response.status_code, response.text if isinstance(expected, str) else response.json()) == (200, expected)
    assert expected_headers.items() <= response.headers.items()
    assert response["Content-Type"].startswith(("text/plain", "application/json"))
    assert [(each.verdict, each.status) for each in job.deliveries.all()] == [("noted", "handshake")]
    assert "the-secret" not in everything_stored()

    real = send(client, job, {"action": "completed"}, route=route, headers={"X-GitHub-Event": "workflow_run"})

    assert (real.json()["verdict"], fresh(job).result.output) == ("accepted", {"action": "completed"})


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        ({"type": "ping", "milliseconds": 12}, {}),
        ({"challenge": "Ice bucket", "raised": 115}, {}),
        ({"events": []}, {}),
        ("ping", {}),
        ({"paid": True}, {"X-Hook-Secret": "on-every-event"}),
        ({"state": "sent"}, {"X-Shop-Event": "shipping"}),
        ({"changed": 1}, {"X-Goog-Resource-State": "exists"}),
    ],
)
def test_a_result_that_looks_a_little_like_one_settles(client, job, body, headers):
    assert send(client, job, body, headers=headers).json()["verdict"] == "accepted"


@pytest.mark.parametrize(("error", "words"), [(None, "has been confirmed"), (RemoteError("No route"), "not confirmed")])
def test_an_sns_subscription_is_confirmed_at_its_url(client, job, monkeypatch, error, words):
    def get(url, *rest):
        opened.append(url)
        if error:
            raise error

    opened = []
    monkeypatch.setattr(handshakes, "get_guarded", get)

    response = send(client, job, {"Type": "SubscriptionConfirmation", "SubscribeURL": SNS})

    assert (response.status_code, opened, fresh(job).is_open) == (200, [SNS], True)
    assert words in job.deliveries.get().reason


@pytest.mark.parametrize(
    "url",
    [
        SNS.replace("https", "http"),
        "https://sns.us-west-2.amazonaws.com.shop.example/",
        "https://sns.us-west-2.amazonaws.com@shop.example/",
        "https://sns.s3-us-west-2.amazonaws.com/",
        "nonsense",
    ],
)
def test_no_other_url_is_opened(client, job, monkeypatch, url):
    monkeypatch.setattr(handshakes, "get_guarded", lambda *args: pytest.fail("It was opened."))

    response = send(client, job, {"Type": "SubscriptionConfirmation", "SubscribeURL": url})

    assert (response.status_code, fresh(job).is_open) == (400, True)


def test_a_handshake_that_needs_a_secret_is_refused_with_what_to_do(client, job):
    response = send(client, job, {"event": "endpoint.url_validation", "payload": {"plainToken": "t"}})

    assert (response.status_code, "engine.deliver" in response.json()["hint"], fresh(job).is_open) == (400, True, True)


@pytest.mark.parametrize("route", ["", "/result", "/failure", "/events", "/a2a"])
@pytest.mark.parametrize("method", ["PUT", "PATCH", "DELETE", "GET", "OPTIONS"])
def test_another_method_is_refused_and_recorded_with_its_body(client, job, method, route):
    response = send(client, job, {"passed": 412}, method=method, route=route)

    rejected = job.deliveries.get(verdict="rejected")
    assert (response.status_code, response["Allow"], fresh(job).is_open) == (405, "POST", True)
    assert (method in rejected.reason, rejected.hint, rejected.body) == (True, "Use POST.", '{"passed": 412}')
