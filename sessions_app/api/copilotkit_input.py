"""Parsing CopilotKit's requests: its envelope, and the runs that are a Regenerate, an Edit or for suggestions."""

import re
from typing import Any
from uuid import UUID

from ag_ui import core as ag

from sessions_app.engine import InvalidInput, limits
from sessions_app.features.chat.runs import STORED_PROMPT, Redo, naming
from sessions_app.features.chat.suggestions import TOOL

from .chat_input import check_id, user_message

METHODS = ("info", "agent/run", "agent/connect", "agent/stop")
ID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
STORED_MESSAGE, STORED_FILE = re.compile(rf"{ID}:"), re.compile(rf"/attachments/({ID})\Z")


def method_of(envelope: Any) -> str:
    method = envelope.get("method") if isinstance(envelope, dict) else None
    if method not in METHODS:
        raise InvalidInput(f"method: It must be one of {', '.join(METHODS)}. This route is CopilotKit's `runtimeUrl`.")
    return str(method)


def thread_to_stop(envelope: dict[str, Any]) -> str:
    params = envelope.get("params")
    if not (isinstance(params, dict) and isinstance(thread_id := params.get("threadId"), str)):
        raise InvalidInput("params.threadId: It must be text.")
    check_id("params.threadId", thread_id)
    return thread_id


def is_from_copilotkit(given: ag.RunAgentInput) -> bool:
    """Whether CopilotKit's chat sent this run, which a Node runtime may have passed on to the AG-UI route."""
    return isinstance(given.forwarded_props, dict) and "__copilotkitRequestId" in given.forwarded_props


def asks_for_suggestions(given: ag.RunAgentInput) -> bool:
    return any(tool.name == TOOL for tool in given.tools or ())


def suggestion_task(given: ag.RunAgentInput) -> str:
    """Return what the front end tells the model to suggest, which is its last message."""
    last = given.messages[-1] if given.messages else None
    with naming("messages"):
        limits.check_prompt(task := last.content if last and isinstance(last.content, str) else "")
    return task


def last_stored_turn(given: ag.RunAgentInput) -> UUID | None:
    """Return the turn of the last stored prompt. It is all that ties a run for suggestions to its thread."""
    found = (STORED_PROMPT.fullmatch(message.id) for message in reversed(given.messages))
    return next((UUID(match[1]) for match in found if match), None)


def redo_in(given: ag.RunAgentInput) -> Redo | None:
    """Return the run's last prompt, if that is a stored one and the run brings no answer or tool result."""
    prompts = [(number, each) for number, each in enumerate(given.messages) if isinstance(each, ag.UserMessage)]
    has_results = any(each.role == "tool" and not STORED_MESSAGE.match(each.id) for each in given.messages)
    if not prompts or has_results or given.resume:
        return None
    number, prompt = prompts[-1]
    if not (stored := STORED_PROMPT.fullmatch(prompt.id)):
        return None
    kept: list[UUID] = []
    if not isinstance(prompt.content, str):
        kept = [key for part in prompt.content if (key := _stored_file(part))]
        prompt = prompt.model_copy(update={"content": [part for part in prompt.content if not _stored_file(part)]})
    is_answered = isinstance(last := given.messages[-1], ag.AssistantMessage) and not last.tool_calls
    return Redo(UUID(stored[1]), user_message(number, prompt), kept, not is_answered, _last_shown(given))


def _last_shown(given: ag.RunAgentInput) -> UUID | None:
    shown = given.forwarded_props.get("lastPromptId") if isinstance(given.forwarded_props, dict) else None
    return UUID(stored[1]) if isinstance(shown, str) and (stored := STORED_PROMPT.fullmatch(shown)) else None


def _stored_file(part: Any) -> UUID | None:
    is_link = not isinstance(part, ag.TextPart) and isinstance(part.source, ag.UrlSource)
    return UUID(match[1]) if is_link and (match := STORED_FILE.search(part.source.value)) else None
