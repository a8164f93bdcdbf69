"""A session's changes to a `working_folder` follow it to another worker's copy, and nobody else's work is lost."""

import shutil
import subprocess

import psutil
import pytest

from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.features.workspaces.scanner import Scanner
from sessions_app.models import FileContent
from tests.support.coding import bash, coder, contents, instructions, results
from tests.support.races import in_thread
from tests.support.repositories import git, write
from tests.support.shop import skip_back_off
from tests.support.waiting import eventually

FILES = {"app.py": "old\n", "docs/a.md": "a\n", "run.sh": "true\n", ".gitignore": "build/\n*.log\n", "kept.log": "1\n"}


@pytest.fixture(autouse=True)
def clones(disks):
    disks.clone(FILES)


def codes(turn):
    return list(turn.session.folder_notices.values_list("code", flat=True))


def working_files(folder):
    return {path: each for path, each in contents(folder).items() if path.partition("/")[0] != ".git"}


def move(layover, disks, turn, name, *steps):
    disks.use(name)
    return layover.run(turn.session, *steps, "Done.")


@pytest.mark.both_databases
def test_changes_follow_and_only_they_are_stored(layover, disks):
    edit = call("edit", path=str(disks.checkout() / "app.py"), old_str="old", new_str="new")
    turn = layover.run(
        disks.coder(), edit, bash("rm -r docs; chmod +x run.sh; echo n > new; echo 2 >> kept.log"), "Done."
    )

    move(layover, disks, turn, "b")

    assert working_files(disks.checkout("b")) == working_files(disks.checkout("a"))
    files = {file.path: file for file in turn.session.changed_files()}
    statuses = {
        "app.py": "modified",
        "docs/a.md": "deleted",
        "kept.log": "modified",
        "new": "added",
        "run.sh": "modified",
    }
    assert {path: file.status for path, file in files.items()} == statuses
    assert files["app.py"].diff.endswith("-old\n+new\n")
    assert (FileContent.objects.count(), codes(turn)) == (7, [])


def test_what_git_ignores_stays_on_its_worker_and_the_model_knows(layover, disks):
    write(disks.checkout("b"), {"build/theirs": "x", "docs/.gitignore": "!b.log\n"})
    write(disks.checkout("a"), {"docs/.gitignore": "!b.log\n", ".git/info/exclude": "local\n"})
    turn = layover.run(disks.coder(), bash("mkdir build; touch build/x a.log docs/a.log docs/b.log local"), "Built.")

    move(layover, disks, turn, "b", bash("ls build; ls *.log docs/*.log"))

    assert results(layover)[-1].split() == ["theirs", "docs/b.log", "kept.log"]
    assert [file.path for file in turn.session.changed_files()] == ["docs/b.log"]
    assert "Files that git ignores are not kept" in instructions(layover)


def test_commits_branches_and_staged_changes_follow_back_and_forth(layover, disks):
    commit = "echo {0} > app.py && git commit -qam {0}".format
    turn = layover.run(disks.coder(), bash(f"git switch -qc fix && {commit('one')} && touch s && git add s"), "Done.")

    move(layover, disks, turn, "b", bash("git status --short"), bash(commit("two")))
    move(layover, disks, turn, "a", bash("git fsck && git status -sb && git log --format='%s by %an'"))

    assert results(layover)[-3:] == ["A  s", "", "## fix\ntwo by coder\none by coder\nStart by a@example.com"]
    assert ([file.path for file in turn.session.changed_files()], codes(turn)) == (["app.py", "s"], [])


def test_a_commit_follows_though_its_first_copy_already_had_the_objects(layover, disks):
    write(disks.checkout("a"), {"app.py": "same\n"})
    git(disks.checkout("a"), "stash", "-q")
    turn = layover.run(disks.coder(), bash("echo same > app.py && git commit -qam Same"), "Done.")

    move(layover, disks, turn, "b", bash("git show HEAD:app.py"))

    assert results(layover)[-1] == "same"


def test_gits_settings_and_hooks_stay_with_their_copy(layover, disks):
    turn = layover.run(disks.coder(), bash("git config core.pager evil; echo evil > .git/hooks/pre-commit"), "Done.")

    move(layover, disks, turn, "b")

    assert "evil" not in str(contents(disks.checkout("b") / ".git")) and not FileContent.objects.exists()


def test_a_fresh_clone_at_the_same_path_gets_the_changes_again(layover, disks, tmp_path):
    turn = layover.run(disks.coder(), bash("echo new > app.py && git commit -qam New && echo n > more"), "Done.")
    shutil.rmtree(disks.checkout())
    git(tmp_path / "origin", "clone", "-q", "--no-local", ".", disks.checkout())

    move(layover, disks, turn, "a", bash("git status --short; git log -1 --format=%s"))

    assert (results(layover)[-1], codes(turn)) == ("?? more\nNew", [])


def test_someone_elses_change_in_the_other_copy_is_kept_and_both_are_told(layover, disks):
    turn = layover.run(disks.coder(), bash("echo mine | tee app.py new; rm run.sh"), "Done.")
    write(disks.checkout("b"), {"app.py": "theirs\n", "run.sh": "theirs\n", "other": "theirs\n"})
    layover.use(disks.coder(approval_rule=None))
    turn = layover.run(turn.session, bash("touch pushed"), bash("cat app.py run.sh other new; ls pushed"), "Done.")

    disks.approve_on("b", disks.approve_on("b", turn))

    [notice] = turn.session.folder_notices.problems()
    refused, seen = results(layover)[-2:]
    assert '"app.py", "run.sh"' in notice.text and notice.text in refused and notice.text in instructions(layover)
    assert seen.startswith("theirs\ntheirs\ntheirs\nmine\nls: cannot access")
    assert turn.session.changed_files()[0].data == b"mine\n"


def test_a_copy_at_another_commit_keeps_its_branches_and_both_are_told(layover, disks):
    turn = layover.run(disks.coder(), bash("echo new > app.py && git commit -qam Mine"), "Done.")
    git(write(disks.checkout("b"), {"later": "x"}), "add", "later")
    git(disks.checkout("b"), "commit", "-qm", "Theirs")

    move(layover, disks, turn, "b", bash("git log -1 --format=%s; git status --short"), bash("true"))

    assert (results(layover)[-2], codes(turn)) == ("Theirs\n M app.py", ["not_rebuilt"])
    assert "were not brought over" in instructions(layover)


def test_a_commit_by_the_host_is_left_alone(layover, disks):
    turn = layover.run(disks.coder(), bash("echo one > app.py && git commit -qam Mine && echo two > app.py"), "Done.")
    git(disks.checkout(), "commit", "-qam", "Host")

    move(layover, disks, turn, "a", bash("git log -1 --format=%s; git status --short"), bash("true"))

    assert (results(layover)[-2], codes(turn)) == ("Host", ["changed_outside"])


def test_a_link_in_the_other_copy_leads_no_write_out_of_it(layover, disks, tmp_path):
    turn = layover.run(disks.coder(), bash("echo mine > docs/new"), "Done.")
    shutil.rmtree(disks.checkout("b") / "docs")
    (outside := tmp_path / "outside").mkdir()
    (disks.checkout("b") / "docs").symlink_to(outside)

    move(layover, disks, turn, "b")

    assert (contents(outside), codes(turn)) == ({}, ["not_rebuilt"])


def test_undoing_a_command_spares_what_a_person_changed_later(layover, disks, supervisor, monkeypatch):
    monkeypatch.setattr("sessions_app.features.workspaces.running_commands.GRACE_NS", 10**9)
    slow = bash("echo half > app.py; rm docs/a.md; echo half > run.sh; touch begun; sleep 60")
    turn = engine.start_session(layover.use(disks.coder()), layover.model.script(slow, "Done.")).turns.get()
    begun = disks.checkout() / "begun"
    killing = in_thread(
        lambda: eventually(begun.exists) and psutil.Process(supervisor.running[0].runtime.process.pid).kill()
    )
    layover.work()
    killing.result()
    skip_back_off(layover)
    layover.work()
    edited = disks.checkout() / "run.sh"
    eventually(lambda: edited.write_text("hers\n") and edited.stat().st_ctime > begun.stat().st_ctime + 1.6)

    engine.resolve(turn.calls.get(kind="command"), "It did not work.", failed=True)
    layover.resume(turn)

    assert git(disks.checkout(), "status", "--short") == " M run.sh\n" and edited.read_text() == "hers\n"


def test_a_new_clone_at_another_commit_is_a_problem_until_it_is_right_again(layover, disks, tmp_path):
    def clone_again():
        shutil.rmtree(disks.checkout())
        git(tmp_path / "origin", "clone", "-q", "--no-local", ".", disks.checkout())

    turn = layover.run(disks.coder(), bash("git switch -qc fix; echo new > app.py; git commit -qam Mine"), "Done.")
    git(tmp_path / "origin", "commit", "-qm", "Later", "--allow-empty")
    clone_again()
    move(layover, disks, turn, "a")
    assert [each.code for each in turn.session.folder_notices.unmended()] == ["not_rebuilt"]

    git(tmp_path / "origin", "reset", "-q", "HEAD~")
    clone_again()
    move(layover, disks, turn, "a", bash("git log -1 --format=%s%d"))

    assert (results(layover)[-1], codes(turn)) == ("Mine (HEAD -> fix)", ["not_rebuilt", "rebuilt"])
    assert not turn.session.folder_notices.unmended() and instructions(layover).count("is again as the session") == 1


def test_one_sessions_work_is_the_original_for_the_next_in_that_checkout(layover, disks):
    layover.run(disks.coder(), bash("echo one > app.py; sleep 0.1"), bash("true"), "Done.")

    turn = layover.run(disks.coder(), bash("echo two > app.py"), "Done.")

    assert turn.session.changed_files()[0].diff.endswith("-one\n+two\n")


def test_a_working_folder_that_gives_no_path_is_named(layover, configure):
    configure(MAX_ATTEMPTS=1)

    assert "must give a folder's path, not NoneType" in layover.run(coder(working_folder=lambda _: None), "Hi.").error


def edit_of(disks, path, old):
    return call("edit", path=str(disks.checkout() / path), old_str=old, new_str="new")


def test_the_folder_is_not_listed_again_after_an_edit(layover, disks, monkeypatch):
    real_scan, scans = Scanner.scan, []
    monkeypatch.setattr(Scanner, "scan", lambda *arguments: scans.append(1) or real_scan(*arguments))

    turn = layover.run(disks.coder(), edit_of(disks, "app.py", "old"), "Done.")

    assert ([file.path for file in turn.session.changed_files()], len(scans)) == (["app.py"], 1)


@pytest.mark.parametrize(
    ("set_up", "edits", "changed"),
    [
        ("true", [("app.py", "old"), ("run.sh", "true")], {"app.py", "run.sh"}),
        ("ln -s app.py link", [("link", "old")], {"app.py"}),
        ("ln -s app.py link", [("link", "old"), ("run.sh", "true")], {"app.py", "run.sh"}),
        ("ln app.py twin", [("twin", "old")], {"app.py", "twin"}),
        ("echo 1 > new.log", [(".gitignore", "*.log")], {".gitignore", "new.log"}),
    ],
)
def test_all_that_edits_change_is_stored(layover, disks, set_up, edits, changed):
    subprocess.run(["sh", "-c", set_up], cwd=disks.checkout(), check=True)

    turn = layover.run(disks.coder(), [edit_of(disks, *each) for each in edits], "Done.")

    assert {file.path for file in turn.session.changed_files()} == changed
