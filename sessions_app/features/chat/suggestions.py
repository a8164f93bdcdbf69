"""Asking a session's model what its user could say next. That is one request, with no turn and none of the tools."""

import time
from contextlib import closing
from functools import partial

from sdk_bridge import jsontext
from sdk_bridge.providers import prices
from sdk_bridge.providers.client import OnUsage, ask
from sdk_bridge.providers.endpoint import Endpoint
from sdk_bridge.providers.history import Prompt, Reply, Request, RequestUsage, ToolSpec, json_object
from sdk_bridge.providers.mend_search import ask_or_mend
from sdk_bridge.providers.window import cut
from sessions_app.agents import Agent
from sessions_app.engine import log
from sessions_app.engine.calls.session_agent import configured, with_limited_key
from sessions_app.models import Session, Turn, messages_of
from sessions_app.redaction import without_secrets

TOOL = "copilotkitSuggest"  # CopilotKit's request tells the model to call it by this name
TIME_LIMIT_SECONDS = 30.0
TURNS_READ, MESSAGE_BYTES, MOST_SUGGESTIONS = 5, 4000, 10
FIELDS = {"title": "A few words, for a button.", "message": "What the user says by pressing it."}
SUGGESTION = {
    "type": "object",
    "properties": {name: {"type": "string", "description": words} for name, words in FIELDS.items()},
    "required": list(FIELDS),
}
PARAMETERS = {
    "type": "object",
    "properties": {"suggestions": {"type": "array", "items": SUGGESTION}},
    "required": ["suggestions"],
}


class NoSuggestions(Exception):
    """The model could not be asked, or gave none. The message is safe to show to the session's owner."""


def suggest(declared: Agent, session: Session, task: str) -> list[dict[str, str]]:
    """Return each suggestion's `title` and `message`. Call inside a `redaction_scope`, since `configure` is asked."""
    agent = configured(declared, session)
    if not (provider := agent.provider):
        raise NoSuggestions(f"The agent {agent.name} has no `provider`, which suggestions need.")
    turns = list(session.turns.exclude(replaced=Turn.Replaced.TURN).order_by("-number").only("pk")[:TURNS_READ])
    messages = messages_of(Turn.objects.filter(pk__in=[turn.pk for turn in turns]), as_owner=True)
    said = [{each.role: cut(jsontext.well_formed(each.text), MESSAGE_BYTES)} for each in messages if each.text]
    prompt = Prompt(f"This is the end of your conversation with the user:\n{jsontext.dumps(said)}\n\n{task}")
    request = Request(agent.instructions, [prompt], (ToolSpec(TOOL, "Offer the user replies.", PARAMETERS),))
    reply = _reply_in_time(
        Endpoint(with_limited_key(provider), agent.model), request, partial(_record_usage, agent, session, turns[0])
    )
    if not (
        found := [each for call in reply.calls if call.name == TOOL for each in _parse_suggestions(call.arguments)]
    ):
        raise NoSuggestions("The model gave no suggestions.")
    return found[:MOST_SUGGESTIONS]


def _reply_in_time(endpoint: Endpoint, request: Request, on_usage: OnUsage) -> Reply:
    until = time.monotonic() + TIME_LIMIT_SECONDS
    send = partial(ask, endpoint, silence_seconds=TIME_LIMIT_SECONDS, on_usage=on_usage)
    with closing(ask_or_mend(send, endpoint, request, frozenset())) as asking:
        try:
            while time.monotonic() < until:
                next(asking)
        except StopIteration as end:
            reply: Reply = end.value[0].reply
            return reply
    raise NoSuggestions(f"The model gave no suggestions within {TIME_LIMIT_SECONDS:g} s.")


def _record_usage(agent: Agent, session: Session, turn: Turn, usage: RequestUsage, ending: str) -> None:
    """Add a model request to the turn's usage."""
    log.append(log.usage_entry(turn, usage.input, usage.output, prices.cost(agent.provider, agent.model, usage)))


def _parse_suggestions(arguments: str) -> list[dict[str, str]]:
    """Return the well-formed suggestions among a call's arguments."""
    given = (json_object(arguments) or {}).get("suggestions")
    return [
        {name: without_secrets(jsontext.well_formed(each[name])) for name in FIELDS}
        for each in (given if isinstance(given, list) else ())
        if isinstance(each, dict) and all(isinstance(each.get(name), str) and each[name] for name in FIELDS)
    ]
