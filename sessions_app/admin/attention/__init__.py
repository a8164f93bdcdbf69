"""The Overview's list of problems that need a person, worst first. Each cause is named once, and links to its rows."""

from sessions_app.admin.listings import Listing
from sessions_app.models import Session, Worker
from sessions_app.web.scope import Scope

from . import failing, folders, mcp, servers, stuck, tools
from .concern import Concern, for_each_cause


def concerns(scope: Scope, workers: list[Worker]) -> list[Concern]:
    return [
        *failing.unknown_outcomes(scope),
        *stuck.concerns(scope, workers),
        *servers.concerns(scope),
        *for_each_cause(mcp.causes(scope), Listing(scope, Session)),
        *for_each_cause(tools.causes(scope), Listing(scope, Session)),
        *folders.concerns(scope),
        *failing.concerns(scope),
    ]
