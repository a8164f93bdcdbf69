import pytest

from sdk_bridge.testing import ModelRequest
from sessions_app.features.workspaces.notices import missing, undone
from tests.support.repositories import make_origin

from . import files, judge
from .owners import failed_by_the_server
from .people import Played
from .run import run

NOTICES = "\n\nNotices about your working folder, the newest last:\n- "


@pytest.mark.programs
@pytest.mark.full
@pytest.mark.long
def test_a_short_round_with_every_kind_of_fault():
    report = run(turns=40, faults=18, seed=1, lease_seconds=5)

    assert not any(count for name, count in report.violations.items() if "recoveries" not in name), str(report)
    assert report.figures["results looked for in the model's requests"] > 40
    assert report.figures["watched calls"] > 10
    assert all(report.figures[f"{kind} calls"] for kind in ("question", "timer", "event", "agent"))
    assert report.figures["their commands whose files were compared"] > 10


def test_the_judge_can_fail():
    step = {"role": "assistant", "reasoning_content": "Hm.", "tool_calls": [{"id": "1"}]}
    request = ModelRequest({"messages": [step, {"role": "tool", "content": "<twice> <twice> <lie>"}]}, {}, 0)
    asked = {"Hm.": ModelRequest({"messages": [{"role": "user", "content": "Gone."}]}, {}, 0)}
    bad = Played(None, ["lost", "twice", "no"], ["<lie>"], ["no"], {"A": request}, asked, state="completed", output="A")
    starts = [{"tool": "charge", "value": value} for value in ("twice", "twice", "no")]
    starts += [{"tool": "bash", "value": "again"}] * 2

    assert set(judge.violations([bad, Played(None, state="parked")], starts).values()) == {1}


@pytest.mark.parametrize(
    ("later", "is_same"),
    [
        (f"In /a.{NOTICES}{undone('bash', {}).text} Be brief.", False),
        (f"In /a.{NOTICES}{missing(['log']).text}", False),
        (f"In /b.{NOTICES}{undone('bash', {}).text}", False),
        (f"In /a.{NOTICES}{undone('bash', {}).text}", True),
    ],
)
def test_the_judge_lets_the_instructions_gain_only_notices_of_undone_commands(later, is_same):
    def request(instructions, *more):
        return ModelRequest({"messages": [{"role": "system", "content": instructions}, *more]}, {}, 0)

    last = request(later, {"role": "assistant", "reasoning_content": "Hm.", "tool_calls": [{"id": "1"}]})

    assert judge.histories([Played(None, answers={"A": last}, steps={"Hm.": request("In /a.")}, output="A")]) == [
        is_same
    ]


class TestTheJudgeOfFiles:
    @pytest.fixture(params=files.AGENTS)
    def folder(self, request, tmp_path):
        """A session in which nothing went wrong."""
        commands = [files.Command(change, value=str(n) * 32) for n, change in enumerate(["chmod 700 log", ":", ":"])]
        outputs, stored = files.expected(request.param, commands, make_origin(tmp_path / "origin"))
        assert stored == {"log": ("700", "".join(f"{command.value}\n" for command in commands))}
        return files.Folder(request.param, "s", commands, [f"---\n{each}" for each in outputs], stored, [])

    @pytest.fixture
    def broken(self, folder, tmp_path):
        return lambda: {name: count for name, count in files.verdict([folder], tmp_path)[1].items() if count}

    def test_passes_right_files(self, broken):
        assert broken() == {}

    @pytest.mark.parametrize(("right", "wrong"), [(f"./log:{'1' * 32}\n", ""), ("./log 700", "./log 644")])
    def test_finds_a_change_that_a_command_did_not_see(self, folder, broken, right, wrong):
        folder.read[-1] = folder.read[-1].replace(right, wrong)

        assert broken() == {files.WRONG_FILES: 1}

    def test_finds_the_changes_of_a_command_that_did_not_count(self, folder, broken):
        del folder.counted[1]

        assert broken() == {files.WRONG_FILES: 1, files.WRONGLY_STORED: 1}

    def test_finds_a_notice_other_than_that_of_an_undone_command(self, folder, broken):
        folder.notices = [{"code": code, "text": "-"} for code in ("undone", "not_rebuilt")]

        assert broken() == {files.NOTICED: 1}

    def test_finds_a_command_that_got_out(self, folder, broken, tmp_path):
        folder.read[0] = f"{'f' * 32}\n{folder.read[0]}"
        (tmp_path / "escaped").write_text("1\n")

        assert broken() == {files.READ_OUTSIDE: 1, "commands that wrote outside their folder": 1}


@pytest.mark.parametrize(
    ("steps", "error", "is_exempt"),
    [
        ([], "It was interrupted.", True),
        (["permission.requested", "permission.completed"], "It was interrupted.", True),
        (["permission.requested"], "It was interrupted.", False),
        (["permission.requested", "permission.completed", "external_tool.requested"], "It was interrupted.", False),
        ([], "It timed out.", False),
    ],
)
def test_the_judge_exempts_only_a_call_that_was_interrupted_with_no_request_open(steps, error, is_exempt):
    def event(kind):
        call = {"toolCallId": "c"}
        data = {"permission.requested": {"permissionRequest": call}, "external_tool.requested": call}.get(kind, {})
        return {"type": kind, "data": {"requestId": kind.partition(".")[0], **data}}

    asked = {"type": "assistant.message", "data": {"toolRequests": [{"toolCallId": "c", "arguments": {"value": "v"}}]}}
    end = {"type": "tool.execution_complete", "data": {"toolCallId": "c", "error": {"message": error}}}

    assert failed_by_the_server([asked, *map(event, steps), end]) == ({"c": "v"} if is_exempt else {})
