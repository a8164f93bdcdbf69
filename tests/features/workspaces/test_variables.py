"""The values from a sandbox's `env` reach its commands, and are never stored."""

import json
import re
import shutil
import zlib

import pytest
from django.apps import apps
from django.core import serializers

from sdk_bridge.copilot.builtin_tools import Builtins
from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import Sandbox
from sessions_app.features.workspaces.local_copy import records_folder
from sessions_app.models import Call, FileContent, Session
from sessions_app.models.file_contents import PART_BYTES, zstd
from sessions_app.origins.copilot import commands
from sessions_app.origins.copilot.checkpoints import StoredConversation
from tests.support.coding import bash, coder, instructions, own_folder, results
from tests.support.runtimes import started_for
from tests.support.shop import skip_back_off, unload

TOKEN = "tok_4f9c2b7e1d8a6053"
WITH_TOKEN = Sandbox(env=lambda session: {"T": TOKEN})
COMMIT = 'echo "key=$T" > .npmrc && git add -A && git commit -qm "With $T"'


def stored(session):
    rows = [row for model in apps.get_app_config("sessions_app").get_models() for row in model.objects.all()]
    conversation = StoredConversation(
        Session(id=session.id, fence=10**6, journal_size=Session.objects.get(pk=session.pk).journal_size)
    )
    files = [zstd.decompress(row.data) for row in FileContent.objects.filter(base="")]
    files += [zlib.decompress(each) for each in files if each.startswith((b"x\x01", b"x\xda"))]  # git's loose objects
    return f"{serializers.serialize('json', rows)}{conversation.journal.content}{vars(conversation.notes())}{files}"


def test_they_reach_only_their_own_sessions_commands_as_they_are(layover):
    awkward = 'it\'s $HOME `id`\n"x" é'
    agent = coder(sandbox=Sandbox(env=lambda session: {"VALUE": session.metadata["value"]}))
    count = bash('printf %s "$VALUE" | wc -c')

    layover.run(agent, count, "Done.", metadata={"value": awkward})
    assert results(layover) == [str(len(awkward.encode()))]
    layover.run(agent, count, "Done.", metadata={"value": ""})
    assert results(layover) == ["0"]


@pytest.mark.parametrize("restored", [False, True])
def test_they_are_neither_stored_nor_sent_to_the_model(layover, disks, restored, caplog):
    minted = []
    agent = coder(sandbox=Sandbox(env=lambda session: minted.append(f"{TOKEN}{len(minted)}") or {"T": minted[-1]}))
    turn = layover.run(agent, bash('echo "url is $T" | tee config'), "Written.")
    if restored:
        unload(layover)
    edit = call("edit", path="config", old_str="url", new_str="address")

    layover.run(turn.session, call("view", path="config"), edit, bash("cat config; cp config copy; false"), "Done.")

    assert results(layover)[0] == "url is [redacted]" and len(minted) > 1
    assert TOKEN not in "".join(json.dumps(request.body) for request in layover.model.requests)
    assert TOKEN not in stored(turn.session) + caplog.text


@pytest.mark.parametrize("changes", [False, True])
def test_a_file_that_held_one_gets_its_present_value_on_another_worker(layover, disks, changes):
    agent = coder(sandbox=Sandbox(env=lambda session: {"T": TOKEN + disks.name * changes}))
    turn = layover.run(agent, bash('echo "$T" > config'), "Written.")
    disks.use("b")

    layover.run(turn.session, bash('[ "$(cat config)" = "$T" ] && echo same'), bash("true"), "Done.")

    assert results(layover)[-2] == "same"
    assert re.fullmatch(rb"\[redacted:T:\w{8}\]\n", turn.session.changed_files()[0].data)
    assert turn.session.folder_notices.count() == changes


@pytest.mark.parametrize(
    ("given", "words"),
    [(None, "a dict"), ({"A; id": "x"}, "no name"), ({"A": 1}, "must be text"), ({"A": "\0"}, "no NUL")],
)
def test_with_unusable_ones_no_command_runs(layover, configure, given, words):
    configure(MAX_ATTEMPTS=1)

    turn = layover.run(coder(sandbox=Sandbox(env=lambda session: given)), bash("touch ran"), "Done.")

    assert turn.state == "failed" and words in turn.error and not (own_folder(turn) / "ran").exists()


@pytest.mark.parametrize("in_checkout", [False, True])
def test_a_commit_that_holds_one_is_stored_without_it_and_is_whole_on_another_worker(layover, disks, in_checkout):
    disks.clone({"README": "x"})
    agent = (disks.coder if in_checkout else coder)(sandbox=WITH_TOKEN)
    turn = layover.run(agent, bash(f"git init -q && git config core.compression 9 && {COMMIT}"), "Done.")
    disks.use("b")

    layover.run(turn.session, bash("git fsck && git show HEAD:.npmrc && git log -1 --format=%s"), "Done.")

    assert results(layover)[-1] == "key=[redacted]\nWith [redacted]" and TOKEN not in stored(turn.session)
    assert not turn.session.folder_notices.exists()


def test_the_model_is_told_when_a_commit_held_a_value_that_has_changed(layover, disks):
    disks.clone({"README": "x"})
    turn = layover.run(disks.coder(sandbox=Sandbox(env=lambda _: {"T": TOKEN + disks.name})), bash(COMMIT), "Done.")
    disks.use("b")

    layover.run(turn.session, "Done.")

    assert "Make that commit again" in instructions(layover)


@pytest.mark.parametrize("holds_one", [False, True])
@pytest.mark.parametrize("script", ["git add -A; git commit -qm A; git gc -q", "seq 2000000 >> f; git add f; rm f"])
def test_a_pack_or_a_large_object_that_holds_one_is_not_stored_and_both_are_told(layover, script, holds_one):
    turn = layover.run(coder(sandbox=WITH_TOKEN), bash(f"git init -q; echo x{'$T' * holds_one} > f; {script}"), "Done.")

    assert ["git objects that hold a secret" in each.text for each in turn.session.folder_notices.problems()] == (
        [True] * holds_one
    )


def test_one_that_lies_across_two_parts_of_a_file_is_not_stored(layover, disks):
    write = f"(head -c {PART_BYTES - 5} /dev/zero; echo $T)"
    turn = layover.run(coder(sandbox=WITH_TOKEN), bash(f"{write} > large"), "Done.")
    disks.use("b")

    layover.run(turn.session, bash(f"{write} | cmp - large && echo same"), "Done.")

    assert results(layover)[-1] == "same" and TOKEN.encode() not in turn.session.changed_files()[0].data


def test_text_that_looks_like_a_mark_does_not_become_a_secret(layover, disks):
    turn = layover.run(coder(sandbox=WITH_TOKEN), bash("echo [redacted:T] [redacted:T:00000000] $T > f"), "Done.")
    disks.use("b")

    layover.run(turn.session, "Done.")

    assert (own_folder(turn) / "f").read_text() == f"[redacted:T] [redacted:T:00000000] {TOKEN}\n"


def test_a_workers_cache_of_a_checkout_keeps_nothing_that_the_session_wrote(layover, disks):
    disks.clone({"README": "x", "kept": "first words"})
    turn = layover.run(disks.coder(sandbox=WITH_TOKEN), bash("echo $T | tee new README"), bash("true"), "Done.")
    disks.use("b")
    layover.run(turn.session, bash("touch new"), bash("true"), "Done.")

    for name in "ab":
        disks.use(name)
        kept = b"".join(file.read_bytes() for file in records_folder().rglob("*") if file.is_file())
        assert b"first words" in kept and TOKEN.encode() not in kept


def test_values_that_are_not_secret_stay_in_output_and_diffs_but_for_a_password(layover):
    values = {"BRANCH": "fix/login-4711", "INDEX": f"https://bot:{TOKEN}@pypi.example.com/simple"}
    agent = coder(sandbox=Sandbox(env=lambda session: values, not_secret=list(values)))

    turn = layover.run(agent, bash("echo $BRANCH $INDEX | tee f"), "Done.")

    assert re.fullmatch(r"fix/login-4711 \S*pypi.example.com/simple", results(layover)[0])
    assert turn.session.changed_files()[0].data == b"fix/login-4711 https://bot:[redacted]@pypi.example.com/simple\n"
    assert TOKEN not in stored(turn.session)


def wipe(folder):
    """Remove a folder at once, although the runtime may be writing to it."""
    shutil.rmtree(folder.rename(folder.with_name(f"{folder.name}-wiped")), ignore_errors=True)


class TestTheRuntimesFolderIsWiped:
    """The runtime would then run the command without its variables, or not at all, and say so only in the output."""

    @pytest.fixture
    def run_with_a_wipe(self, layover, supervisor, monkeypatch, wiped):
        def run(owner, name):
            def wipe_first(*arguments):
                monkeypatch.setattr(owner, name, real)
                wipe(started_for(supervisor, agent).runtime.process.folder / wiped)
                return real(*arguments)

            real, agent = getattr(owner, name), layover.use(coder(sandbox=WITH_TOKEN))
            monkeypatch.setattr(owner, name, wipe_first)
            turn = layover.run(agent, bash('printf %s "$T" | wc -c >> lengths; cat lengths'), "Done.")
            skip_back_off(layover)
            return layover.resume(turn)

        return run

    @pytest.mark.parametrize("wiped", [".", "shells", ".copilot/session-state"])
    def test_before_a_command_starts_and_it_runs_on_another(self, layover, run_with_a_wipe):
        turn = run_with_a_wipe(Builtins, "set_variables")

        assert (turn.state, results(layover)) == ("completed", [str(len(TOKEN))])

    @pytest.mark.parametrize(("is_runtimes", "state"), [(True, "parked"), (False, "completed")])
    def test_as_its_sandbox_is_set_up_and_that_is_no_result(self, layover, supervisor, is_runtimes, state):
        """That moment is too short to hit on purpose, so the command says what bubblewrap then does."""
        agent = layover.use(coder())
        folder = started_for(supervisor, agent).runtime.sessions_folder if is_runtimes else "/data"
        words = f"bwrap: Can't find source path {folder}/1/events.jsonl: No such file or directory"

        turn = layover.run(agent, bash(f'echo "{words}"; false'), "Done.")
        skip_back_off(layover)

        assert layover.resume(turn).state == state
        assert turn.calls.filter(state=Call.State.UNKNOWN).exists() is is_runtimes

    @pytest.mark.parametrize("wiped", [".", "shells"])  # with only its journal gone, it may yet run as it should
    def test_as_a_command_starts_and_its_outcome_is_unknown(self, layover, run_with_a_wipe):
        turn = run_with_a_wipe(commands, "mark_used")
        assert (turn.state, list(turn.session.changed_files())) == ("parked", [])

        engine.retry_call(turn.calls.get(kind="command", state=Call.State.UNKNOWN))

        assert (layover.resume(turn).state, results(layover)) == ("completed", [str(len(TOKEN))])
