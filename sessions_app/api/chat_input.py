"""Parsing an AG-UI run's request into the few parts of it that Layover uses."""

from itertools import islice
from typing import Any

from ag_ui import core as ag
from pydantic import ValidationError

from sdk_bridge import jsontext
from sdk_bridge.file_names import file_name
from sessions_app.agents import Agent, Attachment
from sessions_app.declarations.checks import NAME
from sessions_app.engine import InvalidInput, limits
from sessions_app.features.chat.runs import STORED_PROMPT, ChatRequest, Resume, UserMessage, naming

from .bodies import from_base64

MAX_TOOLS = 32
PROBLEMS_SHOWN = 3


def run_input(body: Any) -> ag.RunAgentInput:
    try:
        given = ag.RunAgentInput.model_validate_json(jsontext.dumps_well_formed(body))
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, each['loc'])) or 'body'}: {each['msg']}." for each in error.errors())
        raise InvalidInput(" ".join(problem[:300] for problem in islice(problems, PROBLEMS_SHOWN))) from None
    check_id("threadId", given.thread_id)
    check_id("runId", given.run_id)
    return given


def chat_request(given: ag.RunAgentInput, agent: Agent) -> ChatRequest:
    said = [(number, each) for number, each in enumerate(given.messages) if each.role in ("user", "assistant")]
    number, last = said[-1] if said else (0, None)  # a message that has been answered is not new
    is_stored = last and STORED_PROMPT.fullmatch(last.id)  # though its session may have been deleted since
    results = [each for each in given.messages if isinstance(each, ag.ToolMessage)]
    return ChatRequest(
        thread_id=given.thread_id,
        message=user_message(number, last) if isinstance(last, ag.UserMessage) and not is_stored else None,
        tools=_tools(given.tools or [], agent),
        results={each.tool_call_id: (not each.error, each.error or _result(each.content)) for each in results},
        resume=[Resume(each.interrupt_id, each.payload, each.status == "cancelled") for each in given.resume or ()],
    )


def check_id(field: str, value: str) -> None:
    if not 0 < len(value) <= limits.MAX_KEY_CHARACTERS:
        raise InvalidInput(f"{field}: It must have 1 to {limits.MAX_KEY_CHARACTERS} characters.")


def user_message(number: int, message: ag.UserMessage) -> UserMessage:
    check_id(f"messages.{number}.id", message.id)
    where = f"messages.{number}.content"
    parts = [] if isinstance(message.content, str) else enumerate(message.content)
    files = [_attachment(f"{where}.{at}.source", part) for at, part in parts if not isinstance(part, ag.TextPart)]
    return UserMessage(message.id, text_of(message.content), files, where)


def text_of(content: Any) -> str:
    """Return a user message's words, without its files."""
    if isinstance(content, str):
        return content
    return "\n".join(part.text for part in content if isinstance(part, ag.TextPart))


def _attachment(where: str, part: Any) -> Attachment:
    if not isinstance(source := part.source, ag.DataSource):
        raise InvalidInput(f'{where}: It must be of the type "data". Layover fetches no URL.')
    given = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    name = given or file_name(part.type, source.mime_type)
    try:
        return Attachment(name, from_base64(source.value), source.mime_type)
    except ValueError as error:
        raise InvalidInput(f"{where}: {str(error).rstrip('.')}.") from None


def _result(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(
        part.text if isinstance(part, ag.TextPart) else f"[A file ({part.type}) is left out.]" for part in content
    )


def _tools(tools: list[ag.Tool], agent: Agent) -> list[dict[str, Any]]:
    """Validate and return the front end's tools that the agent allows.

    The rest are ignored and not refused, since front ends declare their tools to every agent.
    """
    allowed: dict[str, dict[str, Any]] = {}
    for number, tool in enumerate(tools):
        if agent.chat_tools is True or tool.name in (agent.chat_tools or ()):
            if not NAME.fullmatch(tool.name):
                raise InvalidInput(f"tools.{number}.name: It must be 1 to 64 letters, digits, underscores and hyphens.")
            with naming(f"tools.{number}.parameters"):
                _check_parameters(tool.parameters or {})
            allowed[tool.name] = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    if len(allowed) > MAX_TOOLS or len(jsontext.dumps(allowed)) > limits.MAX_SCHEMA_CHARACTERS:
        raise InvalidInput(f"tools: The limit is {MAX_TOOLS} tools, of {limits.MAX_SCHEMA_CHARACTERS:,} characters.")
    return list(allowed.values())


def _check_parameters(schema: Any) -> None:
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        raise InvalidInput("It must be a JSON Schema of an object.")
    limits.check_schema(schema, "value")
