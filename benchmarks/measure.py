"""Rounds, and the CPU that they use."""

import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from statistics import median

import psutil


@dataclass(frozen=True)
class Sizes:
    rounds: int
    callbacks: int  # this and the next two are for each round
    resumes: int
    turns: int
    sessions: int  # in the large database
    history: int  # turns in the long session
    idle_seconds: float
    workers: tuple[int, ...]
    limited: int  # turns that wait for a rate limit to lift
    watched: int  # idle sessions on a watched server
    timers: int  # due in the same second
    streams: int  # open at once
    slow_seconds: float  # that a slow model takes
    slow_at_once: int
    held: int  # model requests under way
    beside_a_lock: int  # requests that are timed in each round
    checkouts: tuple[int, int]  # files in the small one and in the large

    @property
    def long_rounds(self):
        """How many there are of those that take long."""
        return min(self.rounds, 3)


FULL = Sizes(
    5,
    callbacks=1200,
    resumes=12,
    turns=60,
    sessions=100_000,
    history=200,
    idle_seconds=10,
    workers=(1, 2, 4),
    limited=200,
    watched=1000,
    timers=1000,
    streams=1000,
    slow_seconds=2,
    slow_at_once=100,
    held=300,
    beside_a_lock=50,
    checkouts=(500, 5000),
)
TINY = Sizes(
    1,
    callbacks=32,
    resumes=2,
    turns=10,
    sessions=1000,
    history=10,
    idle_seconds=2,
    workers=(1, 2),
    limited=8,
    watched=20,
    timers=10,
    streams=20,
    slow_seconds=0.2,
    slow_at_once=10,
    held=10,
    beside_a_lock=5,
    checkouts=(10, 50),
)


@dataclass
class Round:
    value: float = 0
    cpu_ms: float | None = None  # for each operation


def alternate(rounds, *contestants):
    """One round of each to warm up, then `rounds` of each in turn. Returns each one's rounds."""
    results = [[] for _ in contestants]
    for number in range(rounds + 1):
        for index in range(len(contestants))[:: -1 if number % 2 else 1]:
            results[index].append(contestants[index]())
    return [each[1:] for each in results]


def own_cpu_seconds(pid):
    """From the process's CPU clock, which is finer than the ticks of /proc."""
    return time.clock_gettime(~pid << 3 | 2)


def cpu_seconds(pids):
    """Of these processes and their descendants, living or dead."""
    total = 0
    for root in map(psutil.Process, pids):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess, OSError):
                times = process.cpu_times()
                total += own_cpu_seconds(process.pid) + times.children_user + times.children_system
    return total


def megabytes(pid):
    """Resident, of a process and its descendants."""
    root = psutil.Process(pid)
    return sum(each.memory_info().rss for each in (root, *root.children(recursive=True))) / 1e6


@contextmanager
def rate(operations, pids):
    """A round whose value is operations a second."""
    result, cpu, began = Round(), cpu_seconds(pids), time.monotonic()
    yield result
    result.value = operations / (time.monotonic() - began)
    result.cpu_ms = 1000 * (cpu_seconds(pids) - cpu) / operations


def latency(operation, subjects, pids):
    """A round whose value is the median, in ms, of the seconds that `operation` returns."""
    cpu = cpu_seconds(pids)
    seconds = [operation(subject) for subject in subjects]
    return Round(1000 * median(seconds), 1000 * (cpu_seconds(pids) - cpu) / len(seconds))


def at_rest(rigs, seconds):
    """A round for each rig of its idle CPU, in ms a second, and one of its worker's memory."""
    pids = [[each.workers[0].pid, each.postgres.process.pid] for each in rigs]
    before = [cpu_seconds(each) for each in pids]
    time.sleep(seconds)
    idle = [Round(1000 * (cpu_seconds(each) - cpu) / seconds) for each, cpu in zip(pids, before, strict=True)]
    return idle, [Round(megabytes(worker)) for worker, _ in pids]
