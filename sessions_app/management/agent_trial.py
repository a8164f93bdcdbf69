"""The doctor's trial of an agent: its real tools, a tool call, a restore, and the request that follows.

No handler and no built-in tool runs.
"""

import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from sdk_bridge.copilot.config import SessionConfig, ToolSpec
from sdk_bridge.copilot.confinement.access import Access
from sdk_bridge.copilot.conversation import Conversation
from sdk_bridge.copilot.events import REQUEST_CHANGED, TOOLS_CHANGED, Decision, Event, ToolRequest, ToolResult
from sdk_bridge.copilot.journal import Journal
from sdk_bridge.copilot.runtime import Runtime
from sdk_bridge.providers.errors import Outage, ProviderError
from sdk_bridge.providers.notes import Notes
from sessions_app.agents import Agent, Refuse
from sessions_app.conf import options
from sessions_app.declarations import registry
from sessions_app.declarations.checks import TOO_MANY_TOOLS, may_inherit_provider
from sessions_app.declarations.json_values import to_json_value
from sessions_app.engine.calls import mcp_listings
from sessions_app.engine.calls.session_agent import SetUpFailed, configured
from sessions_app.models import Session
from sessions_app.origins.copilot.session_config import session_config
from sessions_app.origins.copilot.supervisor import NetworkMode
from sessions_app.text.formatting import counted

PATIENCE_SECONDS = 180  # a small model on a CPU reads its tools slowly
MOST_LEVELS = 4  # as deep as children run. `configure` can make an agent its own sub-agent.
CHECK = ToolSpec("layover_check", "Check the connection.", {"type": "object", "properties": {}})
PROMPT = f"Check the connection with the {CHECK.name} tool. Then say OK."
RESULT = "The connection works. This was only a check, so call no other tool."


class DiagnosisFailed(Exception):
    pass


def try_agent(agent: Agent) -> str:
    if agent.configure and not agent.provider:
        return "not tried, since only its `configure` gives it a provider. Add --metadata or --owner"
    if not (agent.provider or options().GITHUB_TOKEN) and may_inherit_provider(agent):
        return "not tried alone, since only its parent's `configure` gives it a provider. See --metadata and --owner"
    if not (agent.provider or options().GITHUB_TOKEN):
        raise DiagnosisFailed("it has neither a provider nor a GitHub token")
    listed = mcp_listings.for_model(agent, None)
    with closing(NetworkMode.of(agent).start()) as runtime, tempfile.TemporaryDirectory() as folder:
        config = session_config(listed, runtime.protocol, Access(folder=Path(folder).resolve()))
        schema = to_json_value(agent.output_adapter.json_schema()) if agent.output_adapter else None
        config, events = replace(config, answer_schema=schema), list[Event]()
        outcome = _round_trip(runtime, replace(config, tools=(*config.tools, CHECK)), events)
        if any(CHECK.name in each.data["tools"] for each in events if each.type == TOOLS_CHANGED):  # it did not fit
            _round_trip(runtime, config, events := [])
            outcome = _round_trip(runtime, replace(config, tools=(CHECK, *config.tools)), [])
    tools = counted(len(config.tools) + len(agent.builtin_tools), "tool")
    return f"{agent.model} answers, takes {tools}, {outcome}{_changes_in(events)}"


def _changes_in(events: list[Event]) -> str:
    """Say how the requests had to be changed. Raises if one of the agent's own tools was left out."""
    changes = [each.data for each in events if each.type in (REQUEST_CHANGED, TOOLS_CHANGED)]
    if left_out := [name for each in changes if each.get("leftOut") for name in each["tools"]]:
        causes = " ".join(each["text"] for each in changes if each.get("leftOut"))
        remedy = TOO_MANY_TOOLS if "fit in a request" in causes else "Mend what the provider names."
        raise DiagnosisFailed(f"its model does not get {counted(len(left_out), 'tool')}. {causes} {remedy}")
    return "".join(f". {each['text'].rstrip('.')}" for each in changes)


def children_to_try(agent: Agent, sample: Session) -> Iterator[tuple[str, Agent]]:
    """Yield each sub-agent that gets another provider or model under this agent than it does alone.

    Each comes with its path, and as it is configured there.
    """
    for child in (source for source in agent.tools if isinstance(source, Agent) and sample.depth < MOST_LEVELS):
        whose = {"agent": child.name, "metadata": sample.metadata, "owner_id": sample.owner_id}
        declared, session = registry.find(child.name) or child, Session(**whose, parent=sample)
        try:
            alone, below = configured(declared, Session(**whose)), configured(declared, session)
        except (Refuse, SetUpFailed):  # which its own trial reports
            continue
        if (alone.provider, alone.model) != (below.provider, below.model):
            yield f"{child.name} under {agent.name}", replace(below, configure=None)
        yield from ((f"{path} under {agent.name}", each) for path, each in children_to_try(below, session))


def _round_trip(runtime: Runtime, config: SessionConfig, events: list[Event]) -> str:
    conversation = Conversation(runtime, str(uuid.uuid4()), config, Journal())
    conversation.send(PROMPT)
    events += _run(conversation, "the first request")
    if not conversation.waiting:
        return "but called none when asked to, so no tool call was tried"
    if runtime.protocol.restores_calls:
        journal, notes = Journal(conversation.journal.content), Notes(conversation.notes.take_unsaved())
        conversation.close()
        conversation = Conversation(runtime, conversation.session_id, config, journal, notes)
    for request in list(conversation.waiting.values()):
        answer = ToolResult(RESULT) if isinstance(request, ToolRequest) else Decision(False, RESULT)
        conversation.answer(request.id, answer)
    events += _run(conversation, "the request after a tool call")
    return "and goes on after a tool call" + " and a restore" * runtime.protocol.restores_calls


def _run(conversation: Conversation, which: str) -> Iterator[Event]:
    give_up = time.monotonic() + PATIENCE_SECONDS
    try:
        for events in conversation.run(PATIENCE_SECONDS):
            yield from events
            if time.monotonic() > give_up:
                conversation.close()
                raise DiagnosisFailed(f"{conversation.config.model} did not finish {which} in {PATIENCE_SECONDS} s")
    except Outage as error:
        raise DiagnosisFailed(f"{which} failed. {error} A turn would wait, and try again.") from None
    except ProviderError as error:
        raise DiagnosisFailed(f"{which} failed. {error}") from None
