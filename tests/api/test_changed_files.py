"""A session's changed files and its folder's notices over REST. `test_access.py` and `test_owners.py` walk who may."""

import pytest
from asgiref.sync import async_to_sync

from sessions_app.conf import TAKES_ASYNC
from sessions_app.models import FileContent
from sessions_app.models.changed_file import id_of
from sessions_app.models.file_contents import PART_BYTES, ContentMissing
from tests.support.rows import ended_turn
from tests.support.snapshots import ODD_NAMES, UNSTORED, executable, link, notice, snapshot

pytestmark = pytest.mark.no_runtime

LARGE = b"a" * PART_BYTES + b"b" * PART_BYTES + b"c"


@pytest.fixture
def session(layover):
    return ended_turn().session


@pytest.fixture
def files(session):
    return f"/api/v1/sessions/{session.pk}/files"


def test_the_list_describes_each_file_and_links_to_its_content_and_diff(api, session, files):
    assert api.get(files).json() == {"results": [], "next_cursor": None}
    changes = {"run": (b"a\n", executable(b"bc\n")), "gone": (b"a\n", None), "huge": (None, UNSTORED)}
    snapshot(session, changes | {"link": (None, link(b"run"))})

    gone, huge, to_run, run = api.get(files).json()["results"]

    urls = {f"{name}_url": f"{files}/{id_of('run')}/{name}" for name in ("content", "diff")}
    facts = {"path": "run", "status": "modified", "mode": "755", "size": 3, "is_link": False, "is_stored": True}
    assert run == facts | urls
    assert (gone["status"], gone["content_url"], huge["is_stored"], huge["content_url"]) == ("deleted", None, 0, None)
    assert (to_run["is_link"], api.get(to_run["content_url"]).content) == (True, b"run")
    assert [api.get(each["diff_url"]).text for each in (gone, huge, to_run, run)] == [
        file.diff for file in session.changed_files()
    ]


@pytest.mark.both_databases
def test_every_file_downloads_safely_whatever_its_name(api, session, files):
    names = sorted([*ODD_NAMES, "deep/" * 800 + "page.html"])
    snapshot(session, {name: (None, b"<script>\xff%d" % number) for number, name in enumerate(names)})

    listed = api.get(files).json()["results"]

    assert [each["path"] for each in listed] == names
    for number, each in enumerate(listed):
        content, diff = api.get(each["content_url"]), api.get(each["diff_url"])
        assert (content.content, content["Content-Type"]) == (b"<script>\xff%d" % number, "application/octet-stream")
        assert b"\n+" + content.content in diff.content
        for response in (content, diff):
            assert response["Content-Disposition"].startswith("attachment; filename")
            assert response["Content-Disposition"].isascii() and response["Content-Disposition"].isprintable()
            assert response["X-Content-Type-Options"] == "nosniff"
            assert response["Content-Security-Policy"].startswith("sandbox")


def test_pages_neither_skip_nor_repeat_while_the_files_change(api, session, files):
    snapshot(session, dict.fromkeys("bcdef", (None, b"1")))
    first = api.get(files, {"limit": 2}).json()

    snapshot(session, {"a": (None, b"1"), "c": (b"1", None)})
    second = api.get(files, {"limit": 3, "cursor": first["next_cursor"]}).json()

    assert [each["path"] for each in first["results"] + second["results"]] == list("bcdef")
    assert second["next_cursor"] is None
    assert api.get(f"{files}/{id_of('c')}/diff").status_code == 404


def test_a_large_file_is_read_as_it_is_sent(api, session, files, django_assert_num_queries):
    snapshot(session, {"large": (None, LARGE)})
    response = api.get(f"{files}/{id_of('large')}/content")

    with django_assert_num_queries(1):
        assert b"".join(response.streaming_content) == LARGE


def test_an_event_loop_gets_a_large_file_in_parts_too(api, session, files):
    async def sizes(response):
        return [len(part) async for part in response.streaming_content]

    snapshot(session, {"large": (None, LARGE)})

    response = api.get(f"{files}/{id_of('large')}/content", **{TAKES_ASYNC: True})

    assert async_to_sync(sizes)(response) == [PART_BYTES, PART_BYTES, 1]


def test_a_download_whose_last_part_is_missing_breaks_off(api, session, files):
    snapshot(session, {"large": (None, LARGE)})
    FileContent.objects.filter(part=2).delete()

    with pytest.raises(ContentMissing):
        list(api.get(f"{files}/{id_of('large')}/content").streaming_content)


@pytest.mark.parametrize(
    ("path", "words"),
    [("gone", "deleted"), ("huge", "MAX_FOLDER_BYTES"), ("damaged", "damaged"), (".git/config", "no changed file")],
)
def test_content_that_cannot_be_given_is_a_404_that_says_why(api, session, files, path, words):
    added = dict.fromkeys(["damaged", ".git/config"], (None, b"a"))
    snapshot(session, added | {"gone": (b"a", None), "huge": (None, UNSTORED)})
    FileContent.objects.update(data=b"noise")

    response = api.get(f"{files}/{id_of(path)}/content")

    assert (response.status_code, words in response.json()["error"]) == (404, True)


def test_the_notices_come_in_pages_oldest_first(api, session):
    first, _ = notice(session, "not_stored", "Too large."), notice(session, "stored_again")
    notice(ended_turn().session, "undone")
    address = f"/api/v1/sessions/{session.pk}/folder-notices"

    page = api.get(address, {"limit": 1}).json()
    rest = api.get(address, {"cursor": page["next_cursor"]}).json()

    facts = {"id": first.pk, "turn": str(first.turn_id), "code": "not_stored", "is_problem": True, "text": "Too large."}
    assert page["results"] == [facts | {"created_at": first.created_at.isoformat().replace("+00:00", "Z")}]
    assert [(each["code"], each["is_problem"]) for each in rest["results"]] == [("stored_again", False)]
    assert rest["next_cursor"] is None
