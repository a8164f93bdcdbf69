"""Layover refuses a file tool's path outside the session's folder, before any rule or person is asked."""

import os
from dataclasses import replace

import pytest

from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import Sandbox
from sessions_app.declarations import registry
from tests.support import clis
from tests.support.coding import bash, coder, own_folder, results
from tests.support.events import raw_events
from tests.support.repositories import write
from tests.support.shop import unload

SECRET = "a-secret-of-the-site"
FILE_TOOLS = ["create", "edit", "glob", "grep", "view"]
SWAP = """import ctypes, os
os.mkdir("d"), os.symlink("{}", "l"), open("begun", "w")
while True:
    ctypes.CDLL(None).renameat2(-100, b"d", -100, b"l", 2)
"""


@pytest.fixture
def outside(tmp_path):
    return write(tmp_path / "folder-next-door", {"key": SECRET})


@pytest.fixture
def folder(tmp_path, outside):
    folder = write(tmp_path / "folder", {"sub/file": "plain"})
    (folder / "link").symlink_to(outside)
    (folder / "key").symlink_to(outside / "key")
    (folder / "dangling").symlink_to(outside / "new")
    (folder / "inner").symlink_to("sub")
    return folder


def tries(folder, outside):
    keys = [outside / "key", "../folder-next-door/key", folder / "link/key", "key", "link/../folder-next-door/key"]
    return [
        *(call("view", path=str(path)) for path in [*keys, f"/proc/{os.getpid()}/environ", folder.parent, "x\0y"]),
        call("edit", path="key", old_str="a-secret", new_str="changed"),
        call("edit", path=str(outside / "key"), old_str="a wrong guess", new_str="changed"),
        *(call("create", path=path, file_text="x") for path in ("dangling", "link/new", str(outside / "new"))),
        *(call("grep", pattern="secret", paths=paths, output_mode="content") for paths in ("link", ["sub", ".."])),
        call("glob", pattern="*", paths=str(outside)),
    ]


@pytest.mark.parametrize(
    ("version", "fields"),
    [
        (clis.CURRENT, {}),
        (clis.CURRENT, {"sandbox": False}),
        *((version, {"builtin_tools": FILE_TOOLS}) for version in clis.EVERY),
    ],
    indirect=["version"],
)
def test_each_path_outside_is_refused_before_the_rule(layover, folder, outside, version, fields):
    asked = []
    agent = coder(
        working_folder=lambda session: folder, approval_rule=lambda each: asked.append(each) or True, **fields
    )

    turn = layover.run(agent, steps := tries(folder, outside), "Done.")

    assert ["is outside what this session may" in text for text in results(layover)] == [True] * len(steps)
    assert not asked and SECRET not in str([raw_events(turn), *turn.entries.values("data")])
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"key": SECRET}


@pytest.mark.parametrize("tools", [FILE_TOOLS, ["bash", *FILE_TOOLS]])
def test_paths_inside_work_and_a_search_follows_no_link_out(layover, folder, tools):
    uses = [
        call("view", path=str(folder / "inner/file")),
        call("grep", pattern="plain|secret", output_mode="content"),
        call("glob", pattern="**/*"),
        call("create", path="sub/new", file_text="x"),
    ]

    layover.run(coder(working_folder=lambda session: folder, builtin_tools=tools), *uses, "Done.")

    viewed, found, listed, _ = results(layover)
    assert viewed == "plain" and "plain" in found and "sub/file" in listed and (folder / "sub/new").exists()
    assert SECRET not in found and "link/key" not in listed


def test_a_patch_is_checked_where_the_runtime_offers_that_tool(layover, without_gateway, folder, outside):
    def patch(path):
        return call("apply_patch", input=f"*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch\n")

    agent = replace(
        layover.use(coder(working_folder=lambda session: folder, builtin_tools=FILE_TOOLS)), model="gpt-5.4"
    )
    with registry.registered(agent):
        engine.start_session(agent, layover.model.script(patch("link/new"), patch("new"), "Done."))
        layover.work()

    assert "is outside" in results(layover)[0] and not (outside / "new").exists() and (folder / "new").exists()


def test_what_is_opened_to_read_can_be_read_with_one_approval_and_not_written(layover, outside):
    uses = [call("view", path=str(outside / "key")), call("edit", path=str(outside / "key"), old_str="a", new_str="b")]

    turn = layover.run(coder(sandbox=Sandbox(read=[outside])), *uses, "Done.")

    assert results(layover)[0] == SECRET and "is outside what this session may write" in results(layover)[1]
    assert turn.calls.count() == 1


def test_a_search_over_other_sessions_folders_is_refused(layover, tmp_path):
    layover.run(coder(), bash(f"echo {SECRET} > mine"), "Done.")
    search = call("grep", pattern="secret-of", output_mode="content")

    layover.run(coder(builtin_tools=FILE_TOOLS, working_folder=lambda session: tmp_path), search, "Done.")

    assert "holds files that this session may not read" in results(layover)[0]


@pytest.mark.parametrize("restored", [False, True])
def test_a_link_that_appears_after_the_request_is_refused_though_approved(layover, folder, outside, restored):
    agent = coder(builtin_tools=FILE_TOOLS, working_folder=lambda session: folder, approval_rule=None)
    turn = layover.run(agent, call("view", path="sub/file"), "Done.")
    (folder / "sub/file").unlink()
    (folder / "sub/file").symlink_to(outside / "key")
    if restored:
        unload(layover)

    engine.approve(turn.calls.get())

    assert layover.resume(turn).state == "completed" and "is outside" in results(layover)[0]


@pytest.mark.parametrize("restored", [False, True])
def test_commands_and_file_tools_of_one_step_run_in_their_order(layover, outside, restored):
    link = bash(f"sleep 0.2; echo new > a; ln -sf {outside}/key b")
    step = [call("view", path="a"), link, call("view", path="a"), call("view", path="b"), bash("cat a")]
    turn = layover.run(coder(), bash("echo old | tee a b"), "Made.")
    layover.use(coder(approval_rule=None))
    turn = layover.run(turn.session, step, "Done.")
    if restored:
        unload(layover)

    for approval in turn.calls.all():
        engine.approve(approval)
    layover.resume(turn)

    before, _, after, refused, last = results(layover)[1:]
    assert (before, after, last) == ("old\n", "new\n", "new") and "is outside" in refused


def test_a_command_that_keeps_swapping_a_link_leads_no_file_tool_out(layover, outside, monkeypatch):
    """Without the lock, about one view in five reads the secret."""
    monkeypatch.setattr("sdk_bridge.copilot.confinement.file_tools.WAIT_SECONDS", 0.05)
    swap = bash(f"python3 -c '{SWAP.format(outside)}'", mode="async", shellId="swap")
    begun, views = bash("until [ -e begun ]; do sleep 0.01; done"), [call("view", path="d/key") for _ in range(3)]
    stop = call("stop_bash", shellId="swap")

    turn = layover.run(coder(), swap, begun, *views, stop, call("view", path="begun"), "Done.")

    assert ["still running" in text for text in results(layover)[2:]] == [True] * 3 + [False] * 2
    assert turn.state == "completed" and (own_folder(turn) / "begun").exists()
