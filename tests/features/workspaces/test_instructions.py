"""Skills and a repository's instructions reach the model when they are asked for, and survive a restore."""

import pytest

from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import Agent
from tests.support import clis
from tests.support.coding import bash, coder, instructions, results
from tests.support.repositories import write
from tests.support.shop import unload

SKILL = "---\nname: {0}\ndescription: Helps with {0}.\nallowed-tools: bash\n---\nThe steps of {0}.\n".format
RULES = {
    "AGENTS.md": "Use tabs.",
    ".github/copilot-instructions.md": "Write tests.",
    ".github/instructions/deep/py.instructions.md": "---\napplyTo: '**/*.py'\n---\nAdd types.",
}


@pytest.fixture
def folder(tmp_path):
    write(tmp_path, {"AGENTS.md": "From above."})
    return write(tmp_path / "folder", RULES | {".github/skills/planted/SKILL.md": SKILL("planted")})


@pytest.fixture
def skills(tmp_path, settings):
    settings.BASE_DIR = tmp_path
    return write(tmp_path / "skills", {"pdf/SKILL.md": SKILL("pdf"), "pdf/make.sh": "echo made"})


def test_nothing_is_read_from_the_folder_by_default(layover, folder):
    layover.run(coder(working_folder=lambda session: folder), call("view", path="AGENTS.md"), "Done.")

    assert "Use tabs" not in instructions(layover) and "planted" not in str(layover.model.requests[-1].body)


@pytest.mark.parametrize("restored", [False, True])
def test_a_skill_is_offered_and_loaded_and_approves_nothing(layover, folder, skills, restored):
    agent = coder(skills=["skills/"], working_folder=lambda session: folder, approval_rule=None)
    turn = layover.run(agent, call("skill", skill="pdf"), bash(f"sh {skills}/pdf/make.sh"), "Done.")
    before = layover.model.requests[-1]
    if restored:
        unload(layover)

    engine.approve(turn.calls.get())
    layover.resume(turn)

    after = layover.model.requests[-1]
    assert "Helps with pdf." in str(before.body["tools"]) and "planted" not in str(before.body)
    assert "The steps of pdf." in before.text and results(layover)[-1] == "made"
    assert (after.messages[: len(before.messages)], after.body["tools"]) == (before.messages, before.body["tools"])


@pytest.mark.parametrize("restored", [False, True])
def test_a_skill_that_is_loaded_beside_a_waiting_call_is_not_lost(layover, shop, skills, restored):
    agent = Agent("shop", model="scripted", tools=shop.agent.tools, skills=[skills])
    turn = layover.run(agent, [call("skill", skill="pdf"), call("refund", cents=1)], "Done.")
    if restored:
        unload(layover)

    engine.approve(turn.calls.get())

    assert layover.resume(turn).state == "completed"
    assert layover.model.requests[-1].text.count("The steps of pdf.") == 1


def test_the_folder_of_a_single_skill_works_too(layover, skills):
    layover.run(coder(skills=[skills / "pdf"]), "Done.")

    assert "Helps with pdf." in str(layover.model.requests[-1].body["tools"])


@pytest.mark.parametrize(("name", "words"), [("gone", "does not exist"), ("folder/.github/instructions", "has none")])
def test_skills_that_a_worker_lacks_fail_the_turn(layover, folder, skills, name, words):
    turn = layover.run(coder(skills=[name]), "Done.")

    assert turn.state == "failed" and words in turn.error


@pytest.mark.parametrize("text", ["# No front matter", "---\nname: bad\ndescription: Use it for: all\n---\n"])
def test_a_skill_that_the_runtime_cannot_read_fails_the_turn(layover, skills, text):
    turn = layover.run(coder(skills=[write(skills, {"bad/SKILL.md": text})]), "Done.")

    assert turn.state == "failed" and "bad/SKILL.md" in turn.error and "frontmatter" in turn.error


@pytest.mark.parametrize("version", [clis.PROTOCOL_2], indirect=True)
def test_an_old_cli_is_given_no_skills(layover, skills, version):
    assert "cannot be given `skills`" in layover.run(coder(skills=[skills]), "Done.").error


def test_the_folders_instructions_are_given_and_none_from_above(layover, folder):
    (folder / "AGENTS.md").write_bytes("Use tabs, café.\r\n".encode("utf-16"))

    layover.run(coder(working_folder=lambda session: folder, repo_instructions=True), "Done.")

    assert all(words in instructions(layover) for words in ("Use tabs, café.", "Write tests.", "**/*.py", "Add types."))
    assert "From above" not in instructions(layover)


def test_a_link_is_followed_only_inside_the_folder(layover, folder, tmp_path):
    (folder / "AGENTS.md").rename(folder / "CLAUDE.md")
    (folder / "AGENTS.md").symlink_to("CLAUDE.md")
    (folder / ".github/instructions/out.instructions.md").symlink_to(tmp_path / "AGENTS.md")

    layover.run(coder(working_folder=lambda session: folder, repo_instructions=True), "Done.")

    assert "Use tabs." in instructions(layover) and "From above" not in instructions(layover)


def test_instructions_that_the_agent_fetched_follow_it_to_another_worker(layover, disks):
    turn = layover.run(coder(repo_instructions=True), bash("echo 'Use tabs.' > AGENTS.md"), "Cloned.")
    assert "Use tabs." in instructions(layover)
    disks.use("b")

    layover.run(turn.session, "Done.")

    assert "Use tabs." in instructions(layover)


def test_instructions_past_the_limit_fail_the_turn(layover, folder):
    write(folder, {"AGENTS.md": "x" * 200_001})

    turn = layover.run(coder(working_folder=lambda session: folder, repo_instructions=True), "Done.")

    assert turn.state == "failed" and '"AGENTS.md"' in turn.error and "200,000 bytes" in turn.error
