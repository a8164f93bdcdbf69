"""What built-in tools change in a session's own folder is there at its next step, on any worker."""

import os
import random
import shutil

import psutil
import pytest
from django.db.models import Sum
from django.db.models.functions import Length

from sdk_bridge.testing import Fail, call, in_order
from sessions_app import engine
from sessions_app.models import Call, FileContent, FolderNotice, FolderSnapshot, file_contents
from sessions_app.origins.copilot.recorder import Recorder
from tests.support import clis
from tests.support.coding import bash, coder, contents, instructions, own_folder, results
from tests.support.races import in_thread
from tests.support.shop import skip_back_off
from tests.support.waiting import eventually

AWKWARD = r"""
mkdir -p 'a b/-c' empty locked/in .git/objects && echo 1 > 'a b/-c/$x*' && echo 2 > $'new\nline' && echo 3 > $'\xff\xfe'
echo 4 > é && echo 5 > $'e\xcc\x81' && echo 6 > .git/config && : > nothing && head -c 3000 /dev/urandom > binary
echo '*' > .gitignore && printf 'a\r\nb' > crlf && echo x > run && chmod 751 run && echo s > secret && chmod 0 secret
echo 7 > locked/in/f && chmod 555 locked/in locked && ln -s /etc/passwd out && ln -s nowhere broken && ln -s 'a b' in
echo gone > gone && mkdir was-dir && echo x > was-dir/f && echo x > was-file && mkfifo pipe
"""
CHANGES = (
    "rm gone pipe; rm -r was-dir was-file; ln -s run was-dir; mkdir was-file; chmod 600 run; mv é 'a b'; ln -sfn x in"
)


def stored_bytes():
    return FileContent.objects.aggregate(size=Sum(Length("data")))["size"]


def codes(turn):
    return list(turn.session.folder_notices.values_list("code", flat=True))


@pytest.mark.both_databases
def test_six_commands_on_two_disks_append_to_one_file(layover, disks):
    steps = [bash(f"printf {number} >> log") for number in range(6)]
    turn = layover.run(coder(approval_rule=None), *steps, bash("cat log"), "Done.")

    for name in "abababb":
        turn = disks.approve_on(name, turn)

    assert (turn.state, results(layover)[-1], codes(turn)) == ("completed", "012345", [])
    assert [(file.path, file.data) for file in turn.session.changed_files()] == [("log", b"012345")]


@pytest.mark.parametrize("version", clis.OLD, indirect=True)
def test_files_follow_a_session_on_an_old_cli(layover, disks, version):
    turn = layover.run(coder(sandbox=False), bash("echo one > file"), "Written.")
    disks.use("b")

    layover.run(turn.session, bash("cat file"), "Read.")

    assert "one" in layover.model.requests[-1].results[-1]


def test_files_follow_a_session_whose_runtime_makes_the_requests(layover, without_gateway, disks):
    turn = layover.run(coder(), bash("echo one > file"), bash("echo two >> file"), "Written.")
    disks.use("b")

    layover.run(turn.session, bash("cat file"), "Read.")

    assert results(layover)[-1] == "one\ntwo"


@pytest.mark.both_databases
def test_deletions_modes_links_and_awkward_names_follow(layover, disks):
    def contents_after(name, *steps):
        disks.use(name)
        layover.run(turn.session, *steps, "Done.")
        return contents(own_folder(turn))

    turn = layover.run(coder(), bash(AWKWARD), "Made.")
    made = contents(own_folder(turn))
    assert results(layover) == [""] and made.pop("pipe") and len(made) > 20

    assert contents_after("b") == made
    changed = contents_after("b", bash(CHANGES))
    assert contents_after("a") == changed | {"pipe": contents(own_folder(turn))["pipe"]} != made
    assert contents_after("c") == changed
    assert codes(turn) == []


def test_a_command_cannot_lock_its_session_out_of_its_folders(layover):
    layover.run(coder(), bash("touch file; chmod 0 ~ $TMPDIR ."), bash("ls; stat -c %a ~ $TMPDIR ."), "Done.")

    assert results(layover)[-1].split() == ["file", "700", "700", "700"]


def test_an_edit_that_waited_for_approval_lands_in_another_workers_folder(layover, disks):
    turn = layover.run(coder(), bash("echo old > file"), "Made.")
    first = own_folder(turn)
    layover.use(coder(approval_rule=None))
    edit = call("edit", path=f"{first}/file", old_str="old", new_str="new")
    turn = layover.run(turn.session, edit, call("view", path=f"{first}/file"), bash(f"cat {first}/file"), "Done.")

    for name in "bab":
        turn = disks.approve_on(name, turn)

    assert (turn.state, results(layover)[-2:]) == ("completed", ["new\n", "new"])
    assert f"Your working folder is {own_folder(turn)}." in instructions(layover)


def test_a_build_tool_finds_the_same_files_out_of_date_after_a_move(layover, disks):
    made = "echo 1 > z.c; sleep 0.02; echo 1 > m.o; echo 1 > a.o; sleep 0.02; echo 2 > b.c"
    turn = layover.run(coder(), bash(made), "Made.")
    disks.use("b")

    layover.run(turn.session, bash("[ a.o -nt z.c ] && [ b.c -nt m.o ] && echo same"), "Seen.")

    assert results(layover)[-1] == "same"


@pytest.mark.parametrize("wiped", ["folder", "a file", "workspaces", "records"])
def test_a_folder_that_is_wiped_between_steps_is_rebuilt(layover, wiped):
    turn = layover.run(coder(), bash("mkdir d; echo one > d/file"), "Made.")
    folder = own_folder(turn)
    paths = {
        "folder": folder,
        "a file": folder / "d",
        "workspaces": folder.parent,
        "records": folder.parent / ".layover",
    }
    shutil.rmtree(paths[wiped])

    layover.run(turn.session, bash("cat d/file"), "Read.")

    assert (results(layover)[-1], codes(turn)) == ("one", [])


def test_files_that_were_there_before_any_snapshot_are_kept_and_follow(layover, disks):
    """As a release that stored no files left them."""
    session = engine.start_session(layover.use(coder()), layover.model.script("Hello."))
    (folder := own_folder(turn := session.turns.get())).mkdir(parents=True)
    (folder / "old").write_text("kept")
    layover.work()
    disks.use("b")

    layover.run(turn.session, bash("cat old"), "Read.")

    assert results(layover)[-1] == "kept"


def test_a_change_by_a_handler_is_kept_and_told(layover, disks):
    turn = layover.run(coder(), bash("echo one > file"), "Made.")
    (own_folder(turn) / "file").write_text("formatted")
    layover.run(turn.session, "Seen.")
    disks.use("b")

    layover.run(turn.session, bash("cat file"), "Read.")

    assert (results(layover)[-1], codes(turn)) == ("formatted", ["changed_outside"])


def test_a_step_that_changes_nothing_stores_nothing(layover):
    turn = layover.run(coder(), bash("echo one > file"), "Made.")
    rows = FolderSnapshot.objects.count(), FileContent.objects.count()

    layover.run(turn.session, bash("cat file; touch file"), call("view", path="file"), "Read.")

    assert (FolderSnapshot.objects.count(), FileContent.objects.count()) == rows


@pytest.mark.both_databases
def test_an_edit_of_a_large_file_is_stored_as_a_delta(layover, disks, monkeypatch):
    monkeypatch.setattr(file_contents, "PART_BYTES", 300_000)
    monkeypatch.setattr("sessions_app.features.workspaces.variables.PART_BYTES", 300_000)
    turn = layover.run(coder(), bash("head -c 750000 /dev/urandom | base64 > big; cp big copy"), "Made.")
    first = stored_bytes()

    layover.run(turn.session, *(bash(f"sed -i '{line}i new' big") for line in (1, 5000, 9000)), "Edited.")
    edited = (own_folder(turn) / "big").read_bytes()
    disks.use("b")
    layover.run(turn.session, "Moved.")

    assert first < 800_000 and stored_bytes() - first < 10_000
    assert (own_folder(turn) / "big").read_bytes() == edited


def test_random_changes_on_three_disks_give_what_one_disk_does(layover, disks, tmp_path):
    chance, names = random.Random(1), ["a", "b", "a/b", "a/c", "b/a", "a/b/c"]
    forms = ["echo {n} >> {0}", "mkdir -p {0}", "rm -rf {0}", "mv -T {0} {1}", "ln -sfnT x{n} {0}", "chmod 7{m}0 {0}"]
    (plain := tmp_path / "plain").mkdir()
    turn = layover.run(coder(), "Hello.")

    for _ in range(8):
        each = (
            form.format(*chance.sample(names, 2), n=chance.randrange(99), m=chance.randrange(8))
            for form in chance.choices(forms, k=8)
        )
        script = "; ".join(each)
        disks.use(chance.choice("abc"))
        layover.run(turn.session, bash(script), "Done.")
        psutil.Popen(["bash", "-c", f"({script}) 2> {os.devnull}"], cwd=plain).wait()

        assert contents(own_folder(turn)) == contents(plain)


class TestACommandThatIsCutShort:
    @pytest.fixture
    def cut_short(self, layover, disks, supervisor):
        """A turn whose second command has written, and then met this harm."""

        def cut_short(harm):
            turn = layover.run(coder(), bash("printf 0 > log; echo x > kept"), "Begun.")
            folder, gate = own_folder(turn), "while [ $HOME != ${HOME#*/a/workspaces} ] && [ ! -e ~/open ]"
            slow = bash(f"printf 1 >> log; rm kept; touch begun; {gate}; do sleep 0.05; done; printf 2 >> log")
            turn = engine.send_prompt(turn.session, layover.model.script(slow, bash("cat log; ls"), "Done."))
            harming = in_thread(lambda: eventually((folder / "begun").exists) and harm(turn, folder))
            layover.work()
            harming.result()
            skip_back_off(layover)
            return layover.resume(turn)

        self.kill = lambda turn, folder: psutil.Process(supervisor.running[0].runtime.process.pid).kill()
        return cut_short

    def open_gate(self, turn, folder):
        (folder.parent / ".layover/sessions" / folder.name / "home/open").touch()

    @pytest.mark.parametrize("disk", "ab")
    def test_is_undone_so_that_it_can_run_again_anywhere(self, layover, disks, cut_short, disk):
        turn = cut_short(self.kill)
        self.open_gate(turn, own_folder(turn))
        disks.use(disk)

        engine.retry_call(turn.calls.get(kind="command"))

        assert (layover.resume(turn).state, results(layover)[-1]) == ("completed", "012begun\nlog")

    def test_is_undone_and_told_if_an_operator_resolves_it(self, layover, cut_short):
        turn = cut_short(self.kill)

        engine.resolve(turn.calls.get(kind="command"), "It worked.")
        layover.resume(turn)

        assert (results(layover)[-1], codes(turn)) == ("0kept\nlog", ["undone"])
        assert "What that run changed in the working folder is undone" in instructions(layover)

    def test_is_undone_with_one_that_ended_beside_it(self, layover, cut_short, monkeypatch):
        def harm():
            eventually(lambda: heard_an_end)
            self.kill(turn, own_folder(turn))

        def add(recorder, batch, **options):
            real_add(recorder, batch, **options)
            heard_an_end.extend(event for event in batch if event.type == "tool.execution_complete")

        real_add, heard_an_end = Recorder.add, []
        monkeypatch.setattr(Recorder, "add", add)
        slow = bash("printf s >> slow; until [ -e ~/open ]; do sleep 0.05; done")
        quick = bash("until [ -e slow ]; do sleep 0.05; done; printf q >> quick")
        script = layover.model.script([slow, quick], bash("cat slow quick"), "Done.")
        turn = engine.start_session(layover.use(coder()), script).turns.get()
        harming = in_thread(harm)
        layover.work()
        harming.result()
        skip_back_off(layover)
        self.open_gate(layover.resume(turn), own_folder(turn))

        for command in turn.calls.filter(kind="command", state=Call.State.UNKNOWN):
            engine.retry_call(command)

        assert (layover.resume(turn).state, results(layover)[-1]) == ("completed", "sq")

    def test_by_a_cancel_keeps_what_it_had_written(self, layover, disks, cut_short):
        turn = cut_short(lambda turn, folder: engine.cancel(turn.session))
        disks.use("b")

        layover.run(turn.session, bash("cat log; ls"), "Seen.")

        assert results(layover)[-1] == "01begun\nlog"

    def test_by_a_wipe_does_not_empty_the_stored_folder(self, layover, cut_short):
        def wipe(turn, folder):
            folder.rename(folder.with_name("wiped"))
            self.open_gate(turn, folder)

        turn = cut_short(wipe)

        assert turn.calls.get(kind="command").state == Call.State.UNKNOWN
        assert [file.path for file in turn.session.changed_files()] == ["kept", "log"]


@pytest.mark.parametrize("flushes", [True, False])
def test_a_result_that_outlives_its_advance_has_its_files(layover, disks, monkeypatch, flushes):
    """The advance fails after the command has ended, and before its checkpoint."""

    def fail(*arguments):
        monkeypatch.undo()
        raise RuntimeError("Broken.")

    turn = layover.run(coder(approval_rule=None), bash("echo one >> file"), bash("cat file"), "Done.")
    monkeypatch.setattr("sessions_app.origins.copilot.run.checkpoint_rows", fail)
    if flushes:
        monkeypatch.setattr(Recorder, "is_due", True)
    disks.approve_on("a", turn)
    disks.use("b")
    skip_back_off(layover)
    layover.resume(turn)

    assert (disks.approve_on("b", turn).state, results(layover)[-1], codes(turn)) == ("completed", "one", [])


def test_a_result_and_its_files_stay_together_when_their_transaction_is_rolled_back(layover, disks, monkeypatch):
    def commit_and_fail(*arguments, commit=Recorder.commit):
        monkeypatch.undo()
        commit(*arguments)
        raise RuntimeError("The commit failed.")

    turn = layover.run(coder(approval_rule=None), bash("echo one >> file"), bash("cat file"), "Done.")
    monkeypatch.setattr("sessions_app.origins.copilot.recorder.FLUSH_SECONDS", 60)
    monkeypatch.setattr(Recorder, "commit", commit_and_fail)
    disks.approve_on("a", turn)
    skip_back_off(layover)
    layover.resume(turn)

    assert [file.data for file in turn.session.changed_files()] == [b"one\n"]
    assert (turn.calls.get(kind="command").state, codes(turn)) == (Call.State.SETTLED, [])


def test_files_outlive_a_failed_turn(layover, disks):
    turn = layover.run(coder(), bash("echo one > file"), in_order(Fail(400), bash("cat file")), "Done.")
    assert turn.state == "failed"
    disks.use("b")

    engine.retry_turn(turn)

    assert (layover.resume(turn).state, results(layover)[-1]) == ("completed", "one")


def test_what_a_command_writes_in_the_background_follows(layover, disks):
    turn = layover.run(coder(), bash("sleep 0.3; echo late > file", mode="async"), "Started.", "It has ended.")
    disks.use("b")

    layover.run(turn.session, bash("cat file"), "Read.")

    assert results(layover)[-1] == "late"


def test_a_command_that_outlasts_its_turn_is_stopped(layover, configure):
    configure(INACTIVITY_SECONDS=0.5)

    turn = layover.run(coder(), bash("echo early > file; exec sleep 4321", mode="async"), "Started.")

    assert [file.data for file in turn.session.changed_files()] == [b"early\n"]
    eventually(lambda: not any(each.info["cmdline"] == ["sleep", "4321"] for each in psutil.process_iter(["cmdline"])))


class TestTheLimit:
    @pytest.fixture
    def turn(self, layover, disks, configure):
        configure(MAX_FOLDER_BYTES=100_000)
        files = (
            "echo ok > small; head -c 60000 /dev/urandom > one; head -c 70000 /dev/urandom > two; truncate -s 1T huge"
        )
        return layover.run(coder(), bash(files), "Made.")

    def test_stores_what_fits_and_tells_the_model_and_the_operator(self, layover, turn):
        stored = {file.path: file.is_stored for file in turn.session.changed_files()}
        [notice] = FolderNotice.objects.problems()

        assert stored == {"huge": False, "one": True, "small": True, "two": False}
        assert '"huge", "two"' in notice.text and "100,000 bytes" in notice.text
        assert notice.text in instructions(layover)

    def test_is_over_once_the_model_has_made_room(self, layover, disks, turn):
        layover.run(turn.session, bash("rm huge one"), "Removed.")
        disks.use("b")

        layover.run(turn.session, bash("wc -c < two"), "Read.")

        assert (results(layover)[-1], codes(turn)) == ("70000", ["not_stored", "stored_again"])

    def test_no_approved_command_runs_on_a_folder_that_lacks_files(self, layover, disks, turn):
        layover.use(coder(approval_rule=None))
        turn = layover.run(turn.session, bash("touch published"), bash("ls"), "Done.")

        disks.approve_on("b", disks.approve_on("b", turn))

        refused, listed = results(layover)[-2:]
        assert "It was not run" in refused and '"huge", "two"' in refused
        assert (listed, codes(turn)) == ("one\nsmall", ["not_stored", "not_rebuilt"])


def test_damaged_content_is_told_and_not_restored_as_an_empty_file(layover, disks):
    turn = layover.run(coder(), bash("echo one > file"), "Made.")
    FileContent.objects.update(data=b"damaged")
    disks.use("b")

    layover.run(turn.session, "Seen.")

    assert (contents(own_folder(turn)), codes(turn)) == ({}, ["not_rebuilt"])
    assert '"file"' in instructions(layover)
