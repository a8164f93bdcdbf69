"""Durable work: a row becomes due, a worker leases it, and its job ends in one of four outcomes."""

from .base import PASSED_OVER_SECONDS, TASKS, DueWork, JobType, Lane, Task, job_types
from .host import Host, Service
from .outcomes import NO_ERROR, Done, Fail, JobError, JobOutcome, Retry, Snooze
from .queue import QueuedJob
from .side_thread import Cancelled, SideThread, TimeUp, run_limited
from .stop_signal import StopSignal
from .user_code import UserCodeFailed, current_agent, run_rule, run_user_code, send_on_commit

__all__ = [
    "NO_ERROR",
    "PASSED_OVER_SECONDS",
    "TASKS",
    "Cancelled",
    "Done",
    "DueWork",
    "Fail",
    "Host",
    "JobError",
    "JobOutcome",
    "JobType",
    "Lane",
    "QueuedJob",
    "Retry",
    "Service",
    "SideThread",
    "Snooze",
    "StopSignal",
    "Task",
    "TimeUp",
    "UserCodeFailed",
    "current_agent",
    "job_types",
    "run_limited",
    "run_rule",
    "run_user_code",
    "send_on_commit",
]
