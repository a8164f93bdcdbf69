"""The checks that `doctor` runs. Each returns what it found, or raises."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

import httpx
from celery import current_app
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from sdk_bridge.copilot.runtime import Runtime
from sdk_bridge.mcp.pool import pool
from sdk_bridge.remote_protocols import PROTOCOLS
from sessions_app.agents import Agent, CopilotServer, MCPServer, Refuse, RemoteAgent
from sessions_app.conf import options
from sessions_app.declarations import registry
from sessions_app.declarations.checks import NO_PUBLIC_URL
from sessions_app.declarations.mcp_servers import ListedServer
from sessions_app.declarations.system_checks import check_configuration
from sessions_app.engine.calls.session_agent import SetUpFailed, configured
from sessions_app.engine.requirements import live_workers
from sessions_app.engine.wake import ADVANCE, RUN_TOOL, Publisher
from sessions_app.models import Session, Worker, database_now
from sessions_app.origins.copilot.folder import why_no_commands
from sessions_app.origins.copilot.supervisor import executable
from sessions_app.origins.watched.watcher import connect
from sessions_app.text.formatting import counted

from .agent_trial import DiagnosisFailed, children_to_try, try_agent

MCP_SECONDS = 60
Diagnosis = tuple[str, Callable[[], str], str]  # a subject, its check, and the remedy


def diagnoses(sample: Session | None) -> Iterator[Diagnosis]:
    """Yield every check, in order.

    With a `sample`, each agent is tried as its `configure` sets it up for that session.
    """
    yield "settings", _settings, "Mend these first."
    yield "database", _database, "Check DATABASE_URL or DATABASES, and run the `migrate` command."
    yield "broker", _broker, "Start Redis, and check REDIS_URL or your Celery app's broker_url."
    yield "worker", _worker, "Run `layover serve`, or `celery -A <your app> worker --pool threads` on Layover's queues."
    if registry.needs_runtime():
        yield "runtime", _runtime, "Install npm and unset COPILOT_CLI_PATH to use the pinned CLI."
    for server in registry.servers():
        yield f"server {server.name}", partial(_server, server), "Check its address and token, and that it runs."
    for agent in registry.declared():
        yield from _of_agent(agent, sample)
    remedy = "Set PUBLIC_URL (LAYOVER_PUBLIC_URL) to where Layover's URLs are included, and start the web server."
    yield "public URL", _public_url, remedy


def _of_agent(agent: Agent, sample: Session | None) -> Iterator[Diagnosis]:
    if sample:
        sample.agent = agent.name
    if sample and agent.configure:
        try:
            agent = replace(configured(agent, sample), configure=None)
        except (Refuse, SetUpFailed) as error:
            yield f"agent {agent.name}", partial(_fail, error), "Check its `configure`, and --metadata and --owner."
            return
    for source in (source for source in agent.tools if isinstance(source, MCPServer)):
        yield f"MCP server {source.name} of {agent.name}", partial(_mcp_server, source), "Check its declaration."
    for far in (far for far in agent.tools if isinstance(far, RemoteAgent) and PROTOCOLS[far.protocol].can_probe):
        yield f"remote agent {far.name} of {agent.name}", far.client().probe, "Check its `url`, and that it runs."
    if agent.confines_commands:
        yield f"sandbox of {agent.name}", partial(_sandbox, agent), ""
    remedy = (
        "" if agent.provider else "Check its model, its tools, and COPILOT_GITHUB_TOKEN."
    )  # a provider's error has its own
    yield f"agent {agent.name}", partial(try_agent, agent), remedy
    for path, child in children_to_try(agent, sample) if sample else ():
        yield f"agent {path}", partial(try_agent, child), "Check that its parent's provider has its model."


def _fail(error: Exception) -> str:
    raise error


def _settings() -> str:
    if errors := [str(message) for message in check_configuration() if message.is_serious()]:
        raise DiagnosisFailed("\n".join(errors))
    if not registry.declarations():
        raise DiagnosisFailed(
            "no agent is declared: assign one to a name in an installed app's agents.py, "
            "or in a module that AGENTS (LAYOVER_AGENTS) names. For a server that `serve` watches, add --watch"
        )
    servers = f" and {counted(len(registry.servers()), 'server')}" if registry.servers() else ""
    return f"{counted(len(registry.declared()), 'agent')}{servers} declared"


def _database() -> str:
    executor = MigrationExecutor(connection)
    if plan := executor.migration_plan(executor.loader.graph.leaf_nodes()):
        raise DiagnosisFailed(f"{counted(len(plan), 'migration')} not applied")
    return f"{connection.display_name}, migrated"


def _is_broker_in_process() -> bool:
    return str(current_app.conf.broker_url).startswith("memory:")


def _broker() -> str:
    if _is_broker_in_process():
        return "inside the server's process"
    with closing(Publisher()) as publisher:
        return publisher.connect().ensure_connection(max_retries=0).as_uri()


def _worker() -> str:
    """Check that a worker is alive and takes tasks.

    The probe is a wake-up for no row, which does nothing but shows that it was taken.
    """
    if not (alive := [worker.name for worker in live_workers()]):
        raise DiagnosisFailed("none is alive")
    for task in () if _is_broker_in_process() else (ADVANCE, RUN_TOOL):
        sent, give_up = database_now(), time.monotonic() + 3 * options().SWEEP_SECONDS + 2
        with closing(Publisher()) as publisher:
            publisher.send([(task, str(uuid.uuid4()))])
        while not Worker.objects.filter(took_work_at__gte=sent).exists():
            if time.monotonic() > give_up:
                if full := [worker for worker in live_workers() if worker.is_full]:
                    return _at_capacity(full)
                raise DiagnosisFailed(f"{counted(len(alive), 'worker')} alive, but none took a {task} task")
            time.sleep(0.1)
    return ", ".join(alive)


def _at_capacity(full: list[Worker]) -> str:
    """Describe the workers that are full. They take no further wake-up, so their silence is no fault of the queue."""
    busy = ", ".join(f"{worker.name} has {worker.busy} of {worker.threads} threads busy" for worker in full)
    return f"at capacity, so work waits: {busy}. Start another worker, or raise --threads or --concurrency"


def _runtime() -> str:
    with closing(Runtime(executable())) as runtime:
        protocol = runtime.protocol
    limit = "" if protocol.restores_calls else " (it cannot restore a pending call)"
    return f"Copilot CLI {protocol.cli_version}, protocol {protocol.version}{limit}"


def _sandbox(agent: Agent) -> str:
    with closing(Runtime(executable())) as runtime:
        if fault := why_no_commands(agent, runtime.protocol):
            raise DiagnosisFailed(fault)
    return f"confines commands, which can reach {', '.join(agent.opened.hosts) or 'no network'}"


def _server(declaration: CopilotServer) -> str:
    with closing(connect(declaration)) as server:
        protocol, sessions = server.link.protocol, counted(len(server.sessions()), "session")
    return f"Copilot CLI {protocol.cli_version}, protocol {protocol.version}, {sessions}"


def _mcp_server(server: MCPServer) -> str:
    listed = pool().catalog(server.address, MCP_SECONDS, shared=server.shared).tools
    if lacking := server.lacking(listed):
        raise DiagnosisFailed(f"it lacks {', '.join(lacking)}. It has {', '.join(tool.name for tool in listed)}")
    names = [
        tool.name + " (needs approval)" * tool.needs_approval + " (idempotent)" * tool.idempotent
        for tool in ListedServer(server.name, server, listed, ()).describe()
    ]
    offers = f"offers {len(names)} of its {counted(len(listed), 'tool')}: {', '.join(names)}"
    return "; ".join([offers, *server.faults_in(listed)])


def _public_url() -> str:
    if not (url := options().PUBLIC_URL.rstrip("/")):
        if not _is_broker_in_process() and any(message.id == NO_PUBLIC_URL for message in check_configuration()):
            raise DiagnosisFailed("not set, and an agent hands out callback URLs")
        return "not set"
    try:
        response = httpx.get(f"{url}/healthz", timeout=10)
    except httpx.HTTPError as error:
        raise DiagnosisFailed(f"{url} cannot be reached from here: {error}") from None
    if response.text.replace(" ", "") != '{"ok":true}':
        raise DiagnosisFailed(f"{url}/healthz answered HTTP {response.status_code}, and not as Layover does")
    return url
