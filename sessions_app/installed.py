"""Everything that plugs into the engine. The engine imports none of it, and the app loads this when it is ready."""

from .engine.advance.job import AdvanceJob, OutageJob, Runtimes
from .engine.callbacks.webhooks import IS_RESULT, judge_held
from .engine.calls.job import CallJob
from .engine.calls.mcp_states import UnwantedConnections
from .engine.hooks import OWN_HOOKS, HookJob
from .engine.jobs.base import register_service
from .engine.remote.caller import DelegationJob
from .engine.remote.subscribers import CallbackJob, RelayTask
from .engine.watch.watcher import Watchers
from .engine.workspaces.clearing import Clearer

register_service(Runtimes, UnwantedConnections, Clearer, Watchers)
# A sweep wakes the jobs in this order.
register_service(CallJob, AdvanceJob, DelegationJob, CallbackJob, HookJob, OutageJob, RelayTask)
OWN_HOOKS[IS_RESULT] = judge_held
