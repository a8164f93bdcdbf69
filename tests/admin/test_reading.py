"""Answers as Markdown, and approvals as what they would do."""

import pytest

from sdk_bridge.testing import call
from sessions_app.admin.arguments import arguments_of
from sessions_app.admin.markdown import rendered
from sessions_app.models import Turn
from tests.support.console import CONSOLE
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


def test_the_real_runtimes_edit_and_command_are_shown_so(layover, get, tmp_path):
    (file := tmp_path / "a.txt").write_text("old")
    agent = agent_with(builtin_tools=["bash", "edit"])
    layover.run(agent, call("edit", path=str(file), old_str="old", new_str="new"))
    layover.run(agent, call("bash", command="touch b", description="-"))

    page = get("pendingcall/").text

    assert '<span data-sign="-">old</span><span data-sign="+">new</span>' in page
    assert '<span data-sign="$">touch b</span>' in page
