"""The console in Chromium, on a real server with its worker."""

import re

import pytest
from playwright.sync_api import expect

from sdk_bridge.testing import call
from tests.support.browser import axe_script
from tests.support.deployment import envelope, kill
from tests.support.waiting import eventually

pytestmark = [pytest.mark.programs, pytest.mark.full]

STRICT_CSP = "default-src 'self'; img-src 'self' data:"
SEED = "from tests.support.scenes import one_of_everything; print(*one_of_everything(), sep='\\n')"


def why(page):
    return page.locator(".lay-why")


def test_an_approved_turn_completes_with_no_reload_and_the_page_keeps_its_place(site, page):
    session = site.start(call("refund", value="r"), call("build", value="b"), "All paid.")
    page.set_viewport_size({"width": 1100, "height": 420})
    page.goto(f"session/{session}/change/")
    page.get_by_text("Raw events").click()
    page.get_by_label("Send a prompt").fill("half a thought")
    page.evaluate("window.sameDocument = true")

    page.get_by_role("button", name="Approve").focus()
    page.keyboard.press("Enter")
    expect(page.get_by_text(re.compile("^Approved refund"))).to_be_visible()
    expect(why(page)).to_contain_text("It waits for its callback")
    page.get_by_text("Callback URL").click()
    page.evaluate("scrollTo(0, 150)")
    job = site.job(session)
    site.http.post(job["url"], json=envelope(job["call"], status="working"))
    expect(why(page)).to_contain_text("1 callback was rejected")
    assert (page.evaluate("scrollY"), page.get_by_text(job["url"]).is_visible()) == (pytest.approx(150, abs=60), True)
    site.finish(job, "built")

    expect(why(page)).to_contain_text("Turn 1 completed")
    expect(page.get_by_text("All paid.").first).to_be_visible()
    expect(page.get_by_text("user.message")).to_be_visible()
    expect(page.get_by_label("Send a prompt")).to_have_value("half a thought")
    assert page.evaluate("sameDocument")
    time = page.locator("time").first
    assert f"{(int(time.get_attribute('datetime')[11:13]) + 9) % 24:02}:" in time.inner_text()[-8:-5]


@pytest.mark.ci
def test_find_deny_prompt_and_cancel(site, page, model):
    session = site.start(call("refund", value="r"))
    page.get_by_label("Find a session").fill(site.call_when(session, "pending")["id"])
    page.keyboard.press("Enter")
    page.wait_for_url(f"**/session/{session}/change/?call=*")

    page.get_by_role("link", name="Deny").click()
    page.get_by_label("Reason").fill("Not this one.")
    page.get_by_role("button", name="Deny").click()
    expect(why(page)).to_contain_text("Turn 1 completed")
    assert ("Not this one." in model.requests[-1].results[0], site.starts()) == (True, [])

    page.get_by_label("Send a prompt").fill(model.script(call("build", value="b")))
    page.get_by_role("button", name="Send").click()
    expect(why(page)).to_contain_text("Parked for")
    page.get_by_role("link", name="Cancel turns").click()
    page.get_by_role("button", name="Cancel turns").click()
    expect(why(page)).to_contain_text("Turn 2 was cancelled")
    expect(page.get_by_text("ops: Cancelled")).to_be_visible()


def test_an_unknown_outcome_is_resolved_from_the_overview(site, page, model, tmp_path):
    session = site.start(call("charge", value="a", until=str(tmp_path / "never")))
    eventually(site.starts)
    page.goto(f"session/{session}/change/")
    kill(site.server)
    expect(page.get_by_text("The server does not answer")).to_be_visible()
    site.serve()
    expect(why(page)).to_contain_text("may have taken effect")

    page.goto("./")
    page.get_by_role("link", name="Resolve").click()
    page.get_by_label("Result or error").fill("It went through.")
    page.get_by_role("button", name="Resolve").click()

    expect(page.get_by_text("Nothing needs attention.")).to_be_visible()
    site.turn_when(session, "completed")
    assert model.requests[-1].results == ["It went through."]


def test_the_console_and_the_api_reference_work_under_a_strict_csp(site, page):
    def add_policy(route):
        response = route.fetch()
        route.fulfill(response=response, headers={**response.headers, "content-security-policy": STRICT_CSP})

    blocked = []
    page.route(lambda url: not url.endswith((".css", ".js", ".svg")), add_policy)
    page.on("console", lambda message: "Content Security Policy" in message.text and blocked.append(message.text[:200]))
    session = site.start(call("refund", value="r"))

    page.goto(f"session/{session}/change/")
    page.get_by_role("button", name="Approve").click()
    expect(why(page)).to_contain_text("Turn 1 completed")
    page.goto("/api/v1/docs")
    page.get_by_text("/api/v1/sessions/{id}/cancel").click()
    expect(page.get_by_role("button", name="Try it out")).to_be_visible()
    for address in site.manage("shell", "-v0", "-c", SEED).splitlines():
        page.goto(f"./{address}")

    assert blocked == []


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("theme", "width"), [("light", 1280), ("dark", 1280), ("light", 390), ("dark", 390)])
def test_no_page_has_a_serious_accessibility_fault_or_overflows(site, page, theme, width):
    page.emulate_media(color_scheme=theme)
    page.set_viewport_size({"width": width, "height": 900})
    faults = []

    for address in site.manage("shell", "-v0", "-c", SEED).splitlines():
        assert page.goto(f"./{address}").ok
        page.add_script_tag(path=axe_script())
        for fault in page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]:
            if fault["impact"] in ("serious", "critical"):
                faults += [(address[:16], fault["id"], node["html"][:80]) for node in fault["nodes"][:2]]
        if page.evaluate("document.documentElement.scrollWidth") > width:
            faults.append((address[:16], "overflow"))

    assert not faults, "\n".join(map(str, faults))
