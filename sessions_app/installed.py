"""The list of everything that plugs into the engine.

The engine imports none of it, and the app loads this when it is ready.
"""

from django.utils.module_loading import import_string

from .engine.callbacks.webhooks import IS_RESULT, judge_held
from .engine.hooks import OWN_HOOKS
from .engine.turns import ON_TURN_END
from .features.remote.outbox import post_result

INSTALLED = [
    "kinds.tool.ToolKind",
    "kinds.permission.PermissionKind",
    "kinds.deferred.DeferredKind",
    "kinds.remote.RemoteKind",
    "kinds.command.CommandKind",
    "kinds.question.QuestionKind",
    "kinds.timer.TimerKind",
    "kinds.event.EventKind",
    "kinds.agent.AgentKind",
    "kinds.client.ClientKind",
    "origins.copilot.origin.CopilotOrigin",
    "origins.watched.origin.WatchedOrigin",
    # Services, which each worker has.
    "origins.copilot.origin.Runtimes",
    "engine.calls.mcp_states.UnwantedConnections",
    "features.workspaces.clearing.Clearer",
    "origins.watched.watcher.Watchers",
    # Jobs. A sweep wakes them in this order.
    "engine.calls.job.CallJob",
    "engine.advancing.AdvanceJob",
    "features.remote.caller.DelegationJob",
    "features.remote.subscribers.CallbackJob",
    "engine.hooks.HookJob",
    "engine.advancing.OutageJob",
    "features.remote.subscribers.RelayTask",
]

for path in INSTALLED:
    import_string(f"sessions_app.{path}").register()
OWN_HOOKS[IS_RESULT] = judge_held
ON_TURN_END.append(post_result)
