"""The API's reference page in Chromium, and what the console shows of a request to a callback URL."""

import httpx
import pytest
from playwright.sync_api import expect

from sdk_bridge.testing import call
from tests.support.deployment import TOKEN

pytestmark = [pytest.mark.programs, pytest.mark.full]


def try_out(page, summary, row_id):
    block = page.locator(".opblock", has=page.get_by_text(summary, exact=True))
    block.get_by_text(summary, exact=True).click()
    block.get_by_role("button", name="Try it out").click()
    block.get_by_placeholder("id").fill(row_id)
    block.get_by_role("button", name="Execute").click()
    return block.locator(".live-responses-table tbody")


def test_a_parked_turn_is_followed_and_the_example_approves_it(site, page):
    approval = site.call_when(site.start(call("refund", value="r"), "All paid."), "pending")
    page.goto("/api/v1/docs")
    page.get_by_role("button", name="Authorize").click()
    page.get_by_label("auth-bearer-value").fill(TOKEN)
    page.get_by_label("Apply credentials").click()
    page.get_by_role("button", name="Close").click()

    expect(try_out(page, "Follow a turn, as AG-UI events", approval["turn"])).to_contain_text("layover.waiting")
    expect(try_out(page, "Approve a call", approval["id"])).to_contain_text('"approved"')


def test_a_put_to_a_callback_url_is_under_rejected_events(site, page):
    job = site.call_when(site.start(call("build", value="b")), "pending")
    find = f"from sessions_app.models import Call; print(Call.objects.get(pk='{job['id']}').callback_url)"

    assert (
        httpx.put(f"{site.manage('shell', '-v0', '-c', find).strip()}/result", content="412 passed").status_code == 405
    )

    page.goto("rejectedevent/")
    expect(page.get_by_role("row").filter(has_text="412 passed")).to_contain_text("PUT")
