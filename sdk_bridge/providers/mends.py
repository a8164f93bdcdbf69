"""The changes that get a request past its provider's refusal. No I/O.

A mend is a set of names. Those of a mend that helped are kept in the session's notes, and apply to every later request.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from sdk_bridge import jsontext

from .files import PromptOrResult, change_texts, without_files
from .history import CallResult, Entry, File, Prompt, Reply, Request, Results, ToolSpec, as_prompt, digest
from .schemas import valid_names, with_valid_names

FILE_NOTE = "\n\n[A {kind} is left out here, since {cause}: {name}.]"
REFUSED_FILE, LARGE_FILE = "refused file", "large file"
FILE_CAUSES = {
    REFUSED_FILE: "the model's provider refused it",
    LARGE_FILE: "it made the request too large for the model",
}
WITHHELD = "[This text is left out, since the provider's content filter refused it.]"
TOOL_LIMIT = re.compile(r"at most (\d+) tools")
FIELD = "omits the field "
VALID_NAMES = "takes only plain property names"
NAMES_SHOWN = 20


@dataclass(frozen=True)
class Mend:
    names: frozenset[str]
    effect: str  # a description for an operator
    tools: tuple[str, ...] = ()  # the names of the affected tools
    leaves_tools_out: bool = False


TAKE_TURNS = Mend(frozenset({"takes turns"}), "An empty reply is put between a tool's result and a prompt after it")
RETELL_STEPS = Mend(frozenset({"retells steps"}), "Tool calls that this model did not sign are told to it in a message")
NO_FORMAT = Mend(frozenset({"takes no format"}), "The answer's schema is given only in the prompt")
NO_CACHING = Mend(frozenset({"takes no caching"}), "Prompt caching is not asked for")


def leave_out_files(files: Sequence[File], cause: str = REFUSED_FILE) -> Mend:
    words = listed(f"the {_kind(file)} {_shown_name(file)}" for file in files)
    effect = f"The model does not get {words}"
    return Mend(frozenset(_file_name(file, cause) for file in files), effect)


def leave_out_tool(tool: ToolSpec) -> Mend:
    """Return the mend that omits a tool. It stops applying when the tool's definition changes."""
    return Mend(frozenset({_tool_name(tool)}), f"The tool {tool.name} is left out", (tool.name,), leaves_tools_out=True)


def limit_tools(tools: Sequence[ToolSpec], limit: int) -> Mend:
    names = tuple(tool.name for tool in tools[limit:])
    effect = f"Only {limit} of the {len(tools)} tools fit in a request, so these are left out: {listed(names)}"
    return Mend(frozenset({f"at most {limit} tools"}), effect, names, leaves_tools_out=True)


def rename_properties(tools: Sequence[ToolSpec]) -> Mend:
    changed = {tool.name: names for tool in tools if (names := valid_names(tool.parameters))}
    effect = ". ".join(f"The model's copy of the tool {name} has {new_names(names)}" for name, names in changed.items())
    return Mend(frozenset({VALID_NAMES}), effect, tuple(changed))


def new_names(names: dict[str, str]) -> str:
    return listed(f"`{real[:80]}` as `{offered}`" for real, offered in names.items())


def leave_out_reasoning(replies: Sequence[Reply]) -> Mend:
    """Return the mend that sends these replies back as plain text and calls. Later replies keep their reasoning."""
    which = "an earlier reply" if len(replies) == 1 else f"{len(replies)} earlier replies"
    return Mend(frozenset(map(_reply_name, replies)), f"The model no longer gets its reasoning for {which}")


def withhold(texts: Sequence[Prompt | CallResult]) -> Mend:
    which = "a prompt or a result" if len(texts) == 1 else f"{len(texts)} prompts or results"
    return Mend(frozenset(map(_text_name, texts)), f"The model does not get {which} of an earlier turn")


def omit_field(name: str) -> Mend:
    return Mend(frozenset({FIELD + name}), f"The field `{name}` is left out")


def mended(request: Request, names: frozenset[str]) -> Request:
    """Return the request with the named mends applied. Names that are not those of mends are ignored."""
    if not names:
        return request
    limit = min((int(found[1]) for name in names if (found := TOOL_LIMIT.fullmatch(name))), default=None)
    tools = request.tools
    if VALID_NAMES in names:
        tools = tuple(replace(tool, parameters=with_valid_names(tool.parameters)) for tool in tools)
    return replace(
        request,
        history=_mended_history(request.history, names),
        tools=tuple(tool for tool in tools if _tool_name(tool) not in names)[:limit],
        answer_schema=None if NO_FORMAT.names <= names else request.answer_schema,
        wants_caching=request.wants_caching and not NO_CACHING.names <= names,
        omitted_fields=frozenset(name.removeprefix(FIELD) for name in names if name.startswith(FIELD)),
    )


def listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(names[:NAMES_SHOWN]) + more


def _mended_history(history: list[Entry], names: frozenset[str]) -> list[Entry]:
    def note_for(file: File) -> str:
        cause = next((words for cause, words in FILE_CAUSES.items() if _file_name(file, cause) in names), "")
        return cause and FILE_NOTE.format(kind=_kind(file), cause=cause, name=_shown_name(file))

    def unless_withheld(item: PromptOrResult) -> PromptOrResult:
        return replace(item, text=WITHHELD, files=()) if _text_name(item) in names else item

    history = [
        replace(entry, items=[]) if isinstance(entry, Reply) and _reply_name(entry) in names else entry
        for entry in without_files(history, note_for)
    ]
    history = _taking_turns(history) if TAKE_TURNS.names <= names else history
    history = _steps_as_messages(history) if RETELL_STEPS.names <= names else history
    return change_texts(history, unless_withheld)


def _taking_turns(history: list[Entry]) -> list[Entry]:
    """Insert an empty reply between tool results and a prompt that directly follows them.

    That order comes after a cancelled turn, and Mistral refuses it.
    """
    entries = history[:1]
    for before, entry in pairwise(history):
        entries += [Reply(""), entry] if isinstance(before, Results) and isinstance(entry, Prompt) else [entry]
    return entries


def _steps_as_messages(history: list[Entry]) -> list[Entry]:
    """Rewrite each tool step that another model made as a user message, since it lacks this model's signature."""
    entries: list[Entry] = []
    for before, entry in pairwise([None, *history]):
        if isinstance(entry, Results) and isinstance(before, Reply) and not before.items:
            entries[-1:] = [*([Reply(before.text)] if before.text.strip() else []), as_prompt(before, entry)]
        elif entry:
            entries.append(entry)
    return entries


def _kind(file: File) -> str:
    return "picture" if file.is_picture else "PDF"


def _shown_name(file: File) -> str:
    return jsontext.dumps(file.name) if file.name else "that a tool read"


def _file_name(file: File, cause: str) -> str:
    return f"{cause} {file.id or digest(file.base64)}"


def _tool_name(tool: ToolSpec) -> str:
    return f"refused tool {digest(vars(tool))}"


def _reply_name(reply: Reply) -> str:
    return f"plain reply {digest(reply.items)}"


def _text_name(item: Prompt | CallResult) -> str:
    return f"withheld {digest(item.text)}"
