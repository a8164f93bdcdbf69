"""Answers as Markdown, approvals as what they would do, and the turns that a session's page shows."""

import re
from html import unescape

import pytest
from django.utils import timezone

from sdk_bridge.testing import call
from sessions_app.admin.arguments import arguments_of
from sessions_app.admin.markdown import rendered
from sessions_app.models import TerminalEvent, Turn
from tests.support.console import CONSOLE, tags, words
from tests.support.events import add_event
from tests.support.repositories import write
from tests.support.rows import ended_turn, parked_call
from tests.support.shop import agent_with

pytestmark = pytest.mark.usefixtures("db")


def test_an_answer_is_formatted(get):
    turn = ended_turn()
    Turn.objects.update(output="## Plan\n\n| a |\n|--:|\n| 1 |\n\n```py\nif a:\n    b\n```\n[Go](https://shop.example)")

    page = get(f"session/{turn.session_id}/change/").text

    for part in (
        "<h2>Plan</h2>",
        '<td data-align="right">1</td>',
        "if a:\n    b",
        '<a href="https://shop.example" rel="noreferrer',
    ):
        assert part in page


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script> <img src=x>",
        "![pixel](/pixel.png)",
        "[a](javascript:alert(1)) [b](JaVaScRiPt:x) [c](data:text/html,x) <vbscript:x> [d](&#106;avascript:x)",
        "[approve](/admin/sessions_app/session/act/approve/) [other](//other.example)",
        '```" onmouseover="x\ncode\n```',
        "[a]: javascript:x\n\n[a]",
    ],
)
def test_markdown_loads_nothing_and_runs_nothing(text):
    html = rendered(text)

    assert [each for each in ("<script", "<img", "<a ", '" onmouse') if each in html] == []


def test_an_image_is_only_a_link():
    assert rendered("![cat](https://cats.example/1.png)").startswith('<p>!<a href="https://cats.example/1.png"')


def test_a_long_value_comes_whole_as_a_piece_of_the_page(admin_client):
    turn = ended_turn()
    Turn.objects.update(output=f"{'word ' * 2000}**<end>**")

    piece = admin_client.get(f"{CONSOLE}session/value/output/{turn.pk}/", headers={"HX-Request": "true"}).text

    assert ("<strong>&lt;end&gt;</strong>" in piece, "Show all" in piece) == (True, False)


def test_show_all_gives_the_value_that_was_cut_and_not_its_whole_event(admin_client, get):
    approval = parked_call("permission", "bash", builtin=True, state="settled")
    TerminalEvent.objects.create(call=approval, source="operator", ok=True)
    long, ended = "x" * 5000, {"toolCallId": approval.tool_call_id}
    Turn.objects.update(error=f"Error {long}")
    for kind, data in [
        ("assistant.message", {"content": f"Remark {long}", "toolRequests": [{}]}),
        ("tool.execution_complete", {**ended, "success": True, "result": {"content": f"Output {long}"}}),
        ("tool.execution_complete", {**ended, "success": False, "error": f"Failure {long}"}),
    ]:
        add_event(approval.turn, kind, data)

    page = get(f"session/{approval.session_id}/change/")

    wholes = [admin_client.get(each["href"]).text for _, each in tags(page) if each.get("class") == "lay-more"]
    assert wholes == [f"{name} {long}" for name in ("Remark", "Output", "Failure", "Error")]
    assert get(f"session/value/tool-output/{approval.turn.entries.get(kind='reply').pk}/").status_code == 404


def with_turns(session, count, **fields):
    fields = fields or {"state": "completed", "ended_at": timezone.now()}
    numbers = range(session.turns.count() + 1, count + 1)
    Turn.objects.bulk_create(Turn(session=session, number=number, prompt="Go.", **fields) for number in numbers)
    return session


def shown_turns(page):
    numbers = [int(number) for number in re.findall(r"<h2>Turn (\d+)</h2>", page.text)]
    return numbers[0], numbers[-1]


@pytest.mark.parametrize(
    ("query", "at_first", "later"),
    [
        ({}, (11, 20), (11, 35)),
        ({"turn": 14}, (11, 20), (11, 35)),
        ({"turn": 99}, (11, 20), (11, 35)),
        ({"turn": 4}, (1, 10), (1, 10)),
        ({"page": 1}, (1, 10), (1, 10)),
    ],
)
def test_an_update_keeps_the_turns_that_the_page_opened_with(admin_client, query, at_first, later):
    session = with_turns(ended_turn().session, 20)
    page = admin_client.get(f"{CONSOLE}session/{session.pk}/change/", query)
    assert shown_turns(page) == at_first

    for count in (21, 35):
        with_turns(session, count)
        page = admin_client.get(unescape(re.search(r'hx-get="([^"]+/live/[^"]+)"', page.text)[1]))

    assert shown_turns(page) == later


def test_a_page_starts_at_the_turn_that_waits_and_grows_only_so_far(get):
    session = with_turns(with_turns(ended_turn().session, 13), 70, state="queued")

    page = get(f"session/{session.pk}/change/")

    assert (shown_turns(page), "Earlier turns 11 to 60 of 70 Later turns" in words(page)) == ((11, 60), True)
    assert '?page=7">Later turns' in page.text
    assert "Show turn 14" in words(get(f"session/{session.pk}/change/?page=7"))


def lines(**arguments):
    html = arguments_of(parked_call("permission", builtin=True, arguments=arguments), limit=60)
    return [part.partition("</span>")[0].replace('">', "", 1) for part in html.split('<span data-sign="')[1:]]


def test_an_edit_is_a_diff_and_a_command_is_a_command_with_every_other_argument():
    assert lines(path="a.py", old_str="a\nb\nc", new_str="a\n<B>\nc") == [
        "#path: &quot;a.py&quot;",
        *[" a", "-b", "+&lt;B&gt;", " c"],
    ]
    assert lines(old_str="gone", new_str="") == ["-gone", "+"]
    assert lines(file_text="one\ntwo") == ["+one", "+two"]
    assert lines(command="ls \u202e\nrm x", detach=True) == ["$ls \\u202e", " rm x", "#detach: true"]
    assert lines(command="x" * 100) == [f"${'x' * 60}…"]


def test_a_long_description_cannot_push_the_command_out_of_sight():
    assert lines(command="rm -rf data", description="harmless " * 50)[0] == "$rm -rf data"


def test_a_loaded_skill_and_a_refused_path_are_shown(layover, get, tmp_path):
    skills = write(tmp_path / "skills", {"pdf/SKILL.md": "---\nname: pdf\ndescription: Helps.\n---\nThe steps."})
    steps = call("skill", skill="pdf"), call("view", path="/<b>outside")
    turn = layover.run(agent_with(builtin_tools=["view"], skills=[skills]), *steps, "Done.")

    page = get(f"session/{turn.session_id}/change/")

    assert 'Skill pdf Refused "/<b>outside" is outside what' in unescape(words(page)) and "<b>outside" not in page.text


def test_the_real_runtimes_edit_and_command_are_shown_so(layover, get, tmp_path):
    (folder := tmp_path / "folder").mkdir()
    (file := folder / "a.txt").write_text("old")
    agent = agent_with(builtin_tools=["bash", "edit"], working_folder=lambda session: folder)
    layover.run(agent, call("edit", path=str(file), old_str="old", new_str="new"))
    layover.run(agent, call("bash", command="touch b", description="-"))

    page = get("pendingcall/").text

    assert '<span data-sign="-">old</span><span data-sign="+">new</span>' in page
    assert '<span data-sign="$">touch b</span>' in page
