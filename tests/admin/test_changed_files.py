"""What the console shows of a session's folder."""

import re
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from sessions_app.admin.conversation import version
from sessions_app.admin.diffs import MOST_LINES
from sessions_app.admin.folder import MOST_ROWS
from sessions_app.models.changed_file import id_of
from tests.support.console import listed, tags, words
from tests.support.rows import ended_turn
from tests.support.snapshots import ODD_NAMES, UNSTORED, executable, link, notice, packages, snapshot

pytestmark = pytest.mark.usefixtures("db")


@pytest.fixture
def session():
    return ended_turn().session


@pytest.fixture
def page(get, session):
    return lambda rest="change/", **query: get(f"session/{session.pk}/{rest}", **query)


def paths(response):
    return re.findall(r'class="lay-path"[^>]*>([^<]*)', response.text)


def lines(response):
    found = re.findall(r'data-sign="(.?)" data-numbers="([^"]*)"( data-return)?>([^<]*)', response.text)
    return [(sign, *numbers.split(), text + "\r" * bool(has_return)) for sign, numbers, has_return, text in found]


def test_the_section_is_there_only_when_there_is_something_to_show(session, page):
    snapshot(session, {".git/index": (b"1", b"2")}, base_commit="a" * 40, commit="a" * 40)
    assert "Changed files" not in words(page())

    snapshot(session, {".git/index": (b"2", b"3")}, base_commit="a" * 40, commit="b" * 40)
    assert "Changed files 0 files The agent committed: its checkout went from aaaaaaaaaa to bbbbbbbbbb" in words(page())


def test_each_file_has_its_status_and_size_and_a_download_if_it_is_stored(session, page, admin_client):
    snapshot(session, {"a": (b"1", b"22"), "b": (b"1", None), "c": (None, UNSTORED), "d": (None, link(b"a"))})

    downloads = [each["href"] for _, each in tags(page()) if each.get("href", "").endswith("/content/")]

    shown = words(page()).replace(" Open the diff", "")
    assert "modified a 2 bytes Download deleted b 1 byte added c not stored · 2.0 GB added d link Download" in shown
    assert [admin_client.get(address).content for address in downloads] == [b"22", b"a"]
    assert page(f"files/{id_of('c')}/content/").status_code == page(f"files/{id_of('e')}/").status_code == 404
    assert "There is no diff: it is not stored." in words(page(f"files/{id_of('c')}/"))


def test_a_diff_has_numbered_lines_and_hides_no_character(session, page):
    snapshot(session, {"a": (b"same\n-- old\r\n", executable(b"same\n<b>\xff\x1b\xe2\x80\xae\n++ end"))})

    assert lines(page(f"files/{id_of('a')}/")) == [
        ("", "old mode 100644"),
        ("", "new mode 100755"),
        ("", "@@ -1,2 +1,3 @@"),
        (" ", "1", "1", "same"),
        ("-", "2", "-- old\r"),
        ("+", "2", r"&lt;b&gt;\xff\u001b\u202e"),
        ("+", "3", "++ end"),
        ("", r"\ No newline at end of file"),
    ]


@pytest.mark.parametrize(("line", "count"), [(b"a\n", MOST_LINES + 1), (b"a", 10**6), (b"a" * 999 + b"\n", 1000)])
def test_a_long_diff_is_cut_and_can_be_downloaded_whole(session, page, line, count):
    snapshot(session, {"a": (None, line * count)})

    response = page(f"files/{id_of('a')}/")

    assert "too long to show whole" in words(response) and len(response.content) < 300_000
    assert page(f"files/{id_of('a')}/diff/").text == session.changed_files()[0].diff


def test_names_stay_text_on_one_line(session, page):
    snapshot(session, dict.fromkeys(ODD_NAMES, (None, b"1")))

    for response in (page(), page("files/")):
        escaped = {r"new\nline", r"caf\xe9/é.txt", r"evil\u202etxt.exe", "&lt;script&gt;alert(1)&lt;/script&gt;"}
        assert escaped < set(paths(response))
    for name in ODD_NAMES:
        assert not re.search("<script>alert|\u202e", page(f"files/{id_of(name)}/").text)


def test_a_large_folder_is_one_row_that_leads_to_its_files(session, page, admin_client):
    installed = {f"app/{path}": states for path, states in packages(2000).items()}
    snapshot(session, installed | dict.fromkeys(["app/node_modules.md", "app/src/a.js", "z"], (None, b"1")))

    response = page()
    [address] = [each["href"] for _, each in tags(response) if "?path=" in each.get("href", "")]
    inside = admin_client.get(address)
    [following] = [each["href"] for _, each in tags(inside) if "page=2" in each.get("href", "")]

    assert paths(response) == ["app/node_modules.md", "app/node_modules/", "app/src/a.js", "z"]
    assert "2,003 changed files" in words(response) and "2,000 files app/node_modules/" in words(response)
    assert paths(inside) + paths(admin_client.get(following)) == sorted(installed)[:200]
    assert "No changed file's path starts like that." in words(page("files/", path="\0"))


def test_too_many_files_at_the_top_are_cut(session, page):
    snapshot(session, {f"{number:03}": (None, UNSTORED) for number in range(MOST_ROWS + 1)})

    assert (len(paths(page())), "61 files List them all" in words(page())) == (MOST_ROWS, True)


def test_an_update_follows_each_snapshot_and_notice_and_reads_no_stored_bytes_again(session, page, monkeypatch):
    monkeypatch.setattr("sessions_app.admin.conversation.REFRESH_SECONDS", 2**40)
    for change in (lambda: snapshot(session, {"a": (None, b"1")}), lambda: notice(session, "undone")):
        assert page("live/", version=(seen := version(session))).status_code == 204
        change()
        assert paths(page("live/", version=seen)) == ["a"]

    with CaptureQueriesContext(connection) as queries:
        page("live/")

    assert not re.search('"changes"|filecontent', str(queries.captured_queries))


@pytest.mark.both_databases
def test_a_problem_is_shown_above_the_turn_until_it_is_over(session, page):
    def above_and_below():
        above, _, below = words(page()).partition("Changed files")
        return re.findall(r"#\d+", above), re.findall(r"#\d+", below)

    for number, code in enumerate(["undone", "not_stored", "not_stored"]):
        notice(session, code, f"#{number}")
    assert above_and_below() == (["#2"], ["#0", "#1", "#2"])

    for number in range(3, 12):
        notice(session, "stored_again", f"#{number}")
    assert above_and_below() == ([], [f"#{number}" for number in range(2, 12)])
    assert "After 2 earlier notices" in words(page())


@pytest.mark.both_databases
def test_the_overview_counts_the_sessions_with_a_recent_problem_that_is_not_over(get, read):
    def session_with(*codes, **fields):
        session = ended_turn().session
        for code in codes:
            notice(session, code, f"Words of {code}.", **fields)
        return session

    session_with("not_stored", "stored_again", "undone", "changed_outside")
    session_with("not_stored", "not_rebuilt", created_at=timezone.now() - timedelta(hours=25))
    assert "Nothing needs attention" in read("")

    unstored = {session_with("not_stored", "not_stored"), session_with("not_stored", "stored_again", "not_stored")}
    broken = session_with("not_rebuilt", "stored_again")

    assert re.search("Files are not stored 2 sessions had this problem, .{,30} ago: Words of not_stored", read(""))
    assert "The folder could not be rebuilt 1 session had" in read("")
    assert 'session/?folder=not_stored"' in get("").text
    assert set(listed(get("session/", folder="not_stored"))) == unstored
    assert listed(get("session/", folder="not_rebuilt")) == [broken]
    assert listed(get("session/", folder="undone")) == []
