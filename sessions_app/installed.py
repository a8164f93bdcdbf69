"""The registration of everything that plugs into the engine.

The engine imports none of it, and the app loads this when it is ready.
"""

from .engine.advancing import AdvanceJob, OutageJob
from .engine.callbacks.webhooks import IS_RESULT, judge_held
from .engine.calls.job import CallJob
from .engine.calls.kind import register_kind
from .engine.calls.mcp_states import UnwantedConnections
from .engine.calls.origin import register_origin
from .engine.hooks import OWN_HOOKS, HookJob
from .engine.jobs.base import register_service
from .engine.turns import ON_TURN_END
from .features.remote.caller import DelegationJob
from .features.remote.outbox import post_result
from .features.remote.subscribers import CallbackJob, RelayTask
from .features.workspaces.clearing import Clearer
from .kinds import agent, client, command, deferred, event, permission, question, remote, timer, tool
from .origins.copilot.origin import CopilotOrigin, Runtimes
from .origins.watched.origin import WatchedOrigin
from .origins.watched.watcher import Watchers

register_kind(tool.ToolKind, permission.PermissionKind, deferred.DeferredKind, remote.RemoteKind, command.CommandKind)
register_kind(question.QuestionKind, timer.TimerKind, event.EventKind, agent.AgentKind, client.ClientKind)
register_origin(CopilotOrigin, WatchedOrigin)
register_service(Runtimes, UnwantedConnections, Clearer, Watchers)
# A sweep wakes the jobs in this order.
register_service(CallJob, AdvanceJob, DelegationJob, CallbackJob, HookJob, OutageJob, RelayTask)
OWN_HOOKS[IS_RESULT] = judge_held
ON_TURN_END.append(post_result)
