"""A session's changed files in Chromium, on a real server."""

import pytest
from playwright.sync_api import expect

from tests.support.shared_site import refresh

pytestmark = [pytest.mark.programs, pytest.mark.full]

EDITED = r"""
    from tests.support.snapshots import *
    session = ended_turn().session
    snapshot(session, {"app.py": (b"old line\n", b"first try\n" * 200), "<b>.txt": (None, b"<script>x</script>")})
    session.pk
"""


@pytest.fixture
def opened(shared, tab):
    """The row of a file whose diff has been opened."""
    tab.goto(f"session/{shared.python(EDITED)}/change/")
    tab.get_by_text("app.py").click()
    row = tab.locator(".lay-change", has_text="app.py")
    expect(row.get_by_text("old line")).to_be_visible()
    return row


def test_an_open_diff_keeps_its_place_through_updates_and_is_not_fetched_again(shared, tab, opened):
    line, requests = opened.get_by_text("first try").nth(100), []
    line.scroll_into_view_if_needed()
    tab.mouse.move(0, 0)
    place = line.bounding_box()["y"]
    tab.on("request", lambda request: requests.append(request.url))

    shared.python("""
        session.turns.create(number=2, state="completed", prompt="More. " * 300, ended_at=timezone.now())
        snapshot(session, {"added.txt": (None, b"new")}).pk
    """)
    expect(tab.get_by_text("added.txt")).to_be_attached()
    refresh(tab)

    assert line.bounding_box()["y"] == pytest.approx(place, abs=1)
    assert [url for url in requests if "/files/" in url] == []


def test_an_open_diff_follows_its_file_and_a_closed_one_stays_closed(shared, tab, opened):
    shared.python(r'snapshot(session, {"app.py": (b"first try\n" * 200, b"second try\n")}).pk')
    expect(opened.get_by_text("second try")).to_be_visible()
    expect(opened.locator("summary")).to_contain_text("11 bytes")

    opened.locator("summary").click()
    refresh(tab)

    expect(opened.get_by_text("second try")).to_be_hidden()


def test_a_diff_opens_in_the_whole_list_too_and_its_markup_stays_text(shared, tab):
    tab.goto(f"session/{shared.python(EDITED)}/files/")

    tab.get_by_text("<b>.txt").click()

    expect(tab.locator('[data-sign="+"]')).to_have_text("<script>x</script>")


def test_a_large_file_downloads_whole(shared, tab):
    session = shared.python("""
        from tests.support.snapshots import snapshot
        snapshot(ended_turn().session, {"out/large.bin": (None, bytes(range(256)) * 100_000)}).session_id
    """)
    tab.goto(f"session/{session}/change/")

    with tab.expect_download() as download:
        tab.get_by_role("link", name="Download out/large.bin").click()

    assert download.value.suggested_filename == "large.bin"
    assert download.value.path().read_bytes() == bytes(range(256)) * 100_000
