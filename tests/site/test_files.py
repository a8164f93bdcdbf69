"""A turn's files follow it between real workers that have separate disks, and outlive `kill -9` of them all."""

from pathlib import Path

import pytest
from celery import Celery

from sdk_bridge.testing import call
from tests.support.deployment import POLL_SECONDS, kill
from tests.support.repositories import FIRST_FILES, make_origin
from tests.support.waiting import eventually

pytestmark = pytest.mark.programs

HOLD = "held=$(mktemp held.XXXXXX); while [ -e $held ]; do sleep 0.3; done"  # until the test removes that file
CHANGES = [f"[ -e .git ] || {{ {FIRST_FILES}; }}", "chmod 751 run", "ln -s log link", f"rm old; {HOLD}", ":", ":"]
CUT_SHORT = 3
COMMANDS = [f"printf {number} >> log; {change}" for number, change in enumerate(CHANGES)]
COMMANDS += ["cat link; echo; ls; stat -c %a run; readlink link"]
LAST_READ = ["012345", "kept", "link", "log", "run", "751", "log"]
STORED = {"link": "log", "log": ("644", "012345"), "run": ("751", "true\n")}
STORED_BY_AGENT = {"in_own_folder": STORED | {"kept": ("644", "kept\n")}, "in_checkout": STORED | {"old": None}}
PATIENCE_SECONDS = 180


class Workers:
    """Two workers with a disk each. Celery's remote control decides which of them takes the next wake-ups."""

    def __init__(self, site, control, threads):
        self.site, self.control, self.threads = site, control, threads

    def start(self, disks):
        self.processes = [self.site.worker("threads", self.threads, **self.site.disk(name)) for name in disks]
        names = [each.name for each in self.processes]
        eventually(lambda: len(self.control.ping(names, timeout=0.3)) == 2, what="both workers")

    def use(self, index):
        for order, worker in ((self.control.cancel_consumer, 1 - index), (self.control.add_consumer, index)):
            assert order("celery", destination=[self.processes[worker].name], reply=True, timeout=60)


class Turn:
    def __init__(self, site, agent):
        self.site, self.agent = site, agent
        steps = (call("bash", command=f"pwd; {command}", description="-") for command in COMMANDS)
        self.session = site.start(*steps, self._answer, agent=agent)

    def _answer(self, request):
        self.outputs = [text.rpartition("<shellId:")[0].split() for text in request.results]
        return "Done."

    def open_call(self, state):
        return next((each for each in self.site.turn(self.session)["calls"] if each["state"] == state), None)

    def send(self, verb, state):
        call = wait_for(lambda: self.open_call(state), f"a call that is {state}")
        self.site.api.post(f"calls/{call['id']}/{verb}").raise_for_status()

    def is_at_rest(self):
        turn = self.site.turn(self.session)
        return turn["state"] in ("completed", "failed") or any(each["state"] != "settled" for each in turn["calls"])

    def holds(self):
        """Return the files, on any disk, whose removal a command of this turn waits for or once did."""
        return set(self.site.folder.glob(f"disks/*/*/{self.session}/held.*"))

    def disks(self):
        return "".join(disk_of(output[0]) for output in self.outputs)


def disk_of(folder):
    return Path(folder).parents[1].name


def wait_for(look, what):
    return eventually(look, PATIENCE_SECONDS, what, POLL_SECONDS)


@pytest.fixture
def control(redis):
    with Celery(broker=redis.url, set_as_current=False, fixups=[]) as app:
        yield app.control


@pytest.mark.parametrize("count", [2, pytest.param(50, marks=[pytest.mark.full, pytest.mark.long])])
def test_files_are_right_on_two_disks_and_across_a_kill_of_both_workers(
    deploy, postgres, redis, control, tmp_path, count
):
    """There are `count` turns in sessions' own folders, and as many in checkouts."""
    origin, lease_seconds = make_origin(tmp_path / "origin"), 4 if count == 2 else 20
    servers = {"DATABASE_URL": postgres.new_database(), "REDIS_URL": redis.url}
    site = deploy(ORIGIN=origin, LAYOVER_LEASE_SECONDS=lease_seconds, **servers)
    site.serve("--no-worker")
    (workers := Workers(site, control, threads=max(8, 4 * count))).start("ab")
    turns = [Turn(site, agent) for agent in STORED_BY_AGENT for _ in range(count)]

    def in_groups(step):
        """Yield each half of the turns, while only the worker that it is to use in this step takes work."""
        for index in (0, 1):
            workers.use(index)
            yield turns[(step + index) % 2 :: 2]

    def approve(step, until):
        for group in in_groups(step):
            for turn in group:
                turn.send("approve", "pending")
            for turn in group:
                wait_for(lambda turn=turn: until(turn), f"command {step}")

    for step in range(CUT_SHORT):
        approve(step, until=Turn.is_at_rest)
    approve(CUT_SHORT, until=Turn.holds)
    cut_short = {file for turn in turns for file in turn.holds()}
    for process in workers.processes:
        kill(process)
    workers.start("ac")  # one disk has outlived its worker, with half of a command's changes on it
    for turn in turns:
        wait_for(lambda turn=turn: turn.open_call("unknown"), "an unknown outcome")
    for group in in_groups(CUT_SHORT):
        for turn in group:
            turn.send("retry", "unknown")
        for turn in group:
            wait_for(lambda turn=turn: turn.holds() - cut_short, "the second run").pop().unlink()
        for turn in group:
            wait_for(turn.is_at_rest, "the second run's end")
    for step in range(CUT_SHORT + 1, len(COMMANDS)):
        approve(step, until=Turn.is_at_rest)

    assert [site.turn(turn.session)["output"] for turn in turns] == ["Done."] * len(turns)
    assert [turn.outputs[-1][1:] for turn in turns] == [LAST_READ] * len(turns)
    assert [site.stored_files(turn.session) for turn in turns] == [STORED_BY_AGENT[turn.agent] for turn in turns]
    assert [turn.disks() for turn in turns] == ["abacaca", "babacac"] * count
    assert sorted(disk_of(file.parent) for file in cut_short) == ["a"] * count + ["b"] * count
    assert {notice["code"] for turn in turns for notice in site.folder_notices(turn.session)} == {"undone"}
