"""One seeded round. The seed fixes the scripts and the order of faults, but not the timing."""

import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random

from sdk_bridge.testing import ScriptedModel
from tests.support.deployment import Deployment
from tests.support.headless import Headless
from tests.support.network import free_port
from tests.support.repositories import make_origin
from tests.support.servers import PgBouncer, Postgres, Redis
from tests.support.waiting import eventually

from . import files, judge, owners, waits
from .cluster import STOP_SECONDS, Cluster, UnreliableModel
from .people import PATIENCE_SECONDS, Person

PEOPLE_AT_ONCE = 60
OWNERS = 6  # programs with a session on the watched server
CODERS = 6  # one session in so many changes files
LEAD = 0.08  # the share of the people who may have started ahead of the faults
RECOVERY_SECONDS = 30


@dataclass
class Report:
    figures: dict
    violations: dict
    details: list

    @property
    def passed(self):
        return not any(self.violations.values())

    def __str__(self):
        rows = [f"{name:<48}{value:>8}" for name, value in (self.figures | self.violations).items()]
        rows.insert(len(self.figures), "-" * 56)
        return "\n".join([*rows, *self.details, "PASSED" if self.passed else "FAILED"])


def run(turns, faults, seed, lease_seconds=20, say=print, log=None, pgbouncer=False):
    random, began = Random(seed), time.monotonic()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        (folder / "tmp").mkdir()
        model, postgres, redis = map(stack.enter_context, (UnreliableModel(strict=True), Postgres(), Redis()))
        environment = {"DATABASE_URL": postgres.url(), "REDIS_URL": redis.url, "TMPDIR": folder / "tmp"}
        watched, owners_model = stack.enter_context(Headless()), stack.enter_context(ScriptedModel())
        environment |= {"WATCHED_ADDRESS": watched.address, "WATCHED_TOKEN": watched.token, "HOOKS": "on"}
        environment |= {"port": (port := free_port()), "A2A_URL": f"http://127.0.0.1:{port}/agents/helper"}
        environment["ORIGIN"] = make_origin(folder / "origin")
        files.make_secret(folder)
        site = stack.enter_context(Deployment(folder, model, LAYOVER_LEASE_SECONDS=lease_seconds, **environment))
        if pgbouncer:
            site.environment["DATABASE_URL"] = stack.enter_context(PgBouncer(postgres)).url()
        if log:
            stack.callback(lambda: Path(log).write_text(site.log))
        cluster = Cluster(site, postgres, redis, watched, owners_model, random, lease_seconds)
        is_over, programs = threading.Event(), stack.enter_context(ThreadPoolExecutor(OWNERS))
        stack.callback(is_over.set)
        owning = [
            programs.submit(owners.Program(cluster, Random(random.random())).play, is_over) for _ in range(OWNERS)
        ]
        sessions = _sessions(turns, random)
        kinds = (Person if number % CODERS else files.Coder for number in range(len(sessions)))
        people = [kind(cluster, Random(random.random())) for kind in kinds]
        with ThreadPoolExecutor(min(PEOPLE_AT_ONCE, max(turns // 5, 1))) as pool:
            plays = []

            def let_in(share):
                """People come as the faults go on, so that each fault finds work under way."""
                for index in range(len(plays), min(int(len(people) * share), len(people))):
                    plays.append(pool.submit(people[index].play, sessions[index]))

            done = _do_harm(cluster, faults, random, lambda: sum(len(p.played) for p in people) / turns, let_in, say)
            last_fault = time.monotonic()
            is_over.set()
            eventually(lambda: cluster.backlog() == 0, PATIENCE_SECONDS, "the backlog to clear")
            recovery = time.monotonic() - last_fault
            eventually(lambda: cluster.work() == 0, PATIENCE_SECONDS, "the workers to be idle")
            idle = time.monotonic() - last_fault
        people = [play.result() for play in (*plays, *cluster.extras)]
        owned = [each for program in owning for each in program.result().owned]
        with suppress(AssertionError):  # Layover reads the last events a moment after the server has written them
            eventually(lambda: not any(owners.verdict(cluster, owned)[1].values()), RECOVERY_SECONDS)
        watched_figures, watched_broken = owners.verdict(cluster, owned)
        with suppress(AssertionError):
            eventually(lambda: not waits.verdict(cluster)[1]["hooks lost"], RECOVERY_SECONDS)
        wait_figures, waits_broken = waits.verdict(cluster)
        folders = [person.folder() for person in people if isinstance(person, files.Coder)]
        file_figures, files_broken, wrong_files = files.verdict([*filter(None, folders)], folder)
        played = [turn for person in people for turn in person.played]
        tally = sum((person.tally for person in people), Counter())
        broken = judge.violations(played, site.starts()) | {
            **waits_broken,
            **watched_broken,
            **files_broken,
            "answers other than 2xx, 409 and 503": tally.pop("wrong answers", 0),
            "requests that the strict model refused": len(model.refusals),
            f"workers that took {STOP_SECONDS} s to stop": sum(
                each >= STOP_SECONDS for each in cluster.seconds_to_stop
            ),
            "processes that died by themselves": cluster.dead_processes(),
            "threads that died of an error": site.log.count("Exception in thread"),
            f"recoveries longer than {RECOVERY_SECONDS} s": int(recovery > RECOVERY_SECONDS),
        }
        figures = {
            "turns": len(played),
            **{f"  {state}": count for state, count in Counter(turn.state for turn in played).items()},
            "faults": faults,
            **{f"  {name}": count for name, count in sorted(done.items())},
            "handler starts": len(site.starts()) - len(site.starts("bash")),
            "command starts": len(site.starts("bash")),
            **dict(sorted(tally.items())),
            "results looked for in the model's requests": judge.results_checked(played),
            "histories compared": len(judge.histories(played)),
            **wait_figures,
            **watched_figures,
            **file_figures,
            "wipes under a running command": cluster.wipes_under_commands,
            "seconds for the slowest worker to stop": round(max(cluster.seconds_to_stop, default=0), 1),
            "seconds from the last fault to no backlog": round(recovery, 1),
            "seconds from the last fault to idle workers": round(idle, 1),
            "seconds in all": round(time.monotonic() - began),
        }
    errors = [*(turn.error for turn in played), *(each.stuck_on for each in owned)]
    return Report(figures, broken, [*filter(None, errors), *wrong_files])


def _sessions(turns, random):
    """How many turns each session has."""
    lengths = []
    while left := turns - sum(lengths):
        lengths.append(min(left, random.choice([1, 1, 1, 2])))
    return lengths


def _do_harm(cluster, faults, random, progress, let_in, say):
    """Faults are spread over the turns. The last kills the workers, whose leases take the longest to mend."""
    plan = [cluster.faults[n % len(cluster.faults)] for n in range(faults - 1)]
    random.shuffle(plan)
    for number, fault in enumerate(plan, 1):
        let_in(min(number / faults + LEAD, 0.96))
        eventually(lambda share=0.85 * number / faults: progress() >= share, PATIENCE_SECONDS, "turns to start")
        time.sleep(random.uniform(0.5, 1.5))
        say(f"{progress():4.0%} fault {number}: {_name(fault)}")
        fault()
    cluster.wait_for_lasting_faults()
    # The time to recover is that from the last fault alone, not from the queue that the lasting ones leave.
    eventually(lambda: cluster.work() == 0, PATIENCE_SECONDS, "the workers to catch up")
    let_in(1)
    cluster.kill_every_worker_at_work()
    return Counter(map(_name, [*plan, cluster.kill_every_worker_at_work]))


def _name(fault):
    return fault.__name__.replace("_", " ")
