"""The Overview's list of problems that need a person, worst first. Each cause is named once, and links to its rows."""

from sessions_app.models import Worker
from sessions_app.web.scope import Scope

from . import failing, folders, mcp, servers, stuck, tools
from .concern import Concern


def concerns(scope: Scope, workers: list[Worker]) -> list[Concern]:
    return [
        *failing.unknown_outcomes(scope),
        *stuck.concerns(scope, workers),
        *servers.concerns(scope),
        *mcp.concerns(scope),
        *tools.concerns(scope),
        *folders.concerns(scope),
        *failing.concerns(scope),
    ]
