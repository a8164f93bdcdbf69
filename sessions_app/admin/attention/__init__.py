"""What needs a person, worst first. Each cause is named once, and leads to its rows."""

from sessions_app.models import Worker

from . import failing, servers, stuck
from .concern import Concern


def concerns(workers: list[Worker]) -> list[Concern]:
    return [*failing.unknown_outcomes(), *stuck.concerns(workers), *servers.concerns(), *failing.concerns()]
