"""Analysing a provider's refusal of a request, to suggest the mends that might help. No I/O."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any

from sdk_bridge import jsontext
from sdk_bridge.error_codes import fingerprint

from . import mends
from .endpoint import Endpoint
from .errors import BadRequest, Filtered
from .families import is_claude
from .files import all_files
from .history import CallResult, File, Prompt, Reply, Request, Results, ToolSpec
from .mends import Mend
from .window import SUMMARY_LEAD
from .wires.anthropic import Anthropic

# A path into the request's body, such as messages.1.content.0 or input[3].content[1].
PLACE = re.compile(r"\b(?:messages|input)(?:\.\d+|\[\d+\]|\.content)+")
TOOL_PLACE = re.compile(r"(?:function_declarations\[|\btools[.\[](?!0\]\.function_declarations))(\d+)")
TOOL_NAME = re.compile(r"""(?:function|tool)(?: name)?:? ['"`]([\w-]+)['"`]""", re.IGNORECASE)
OF_A_SCHEMA = re.compile(r"schema|grammar|parameters|description|\.name\b", re.IGNORECASE)
MAXIMUM = re.compile(r"(?:\bmax|at most)\D{0,30}(\d+)", re.IGNORECASE)
TOO_MANY_FILES = re.compile(r"too many|number of images|(at most|up to|more than|maximum of) \d+ image", re.IGNORECASE)
PICTURES, DOCUMENTS = re.compile("image|picture|vision", re.IGNORECASE), re.compile("pdf|document", re.IGNORECASE)
FORMAT = re.compile(r"response_format|json_schema|\.format\b|output format|structured output", re.IGNORECASE)
REASONING = re.compile(r'"\w*(signature|thinking|reasoning|encrypted)\w*"')  # as a key or a type, in a reply's JSON
UNSIGNED = "missing.*signature|signature.*missing|passed back|must start with a thinking block"
PROPERTY_NAMES = re.compile(r"property (keys?|names?)|\.properties.*\b(pattern|invalid key)", re.IGNORECASE)
MOST_COMBINED = 4  # with more new files, not every combination of them is tried


class Refusal:
    def __init__(self, error: BadRequest, endpoint: Endpoint, request: Request) -> None:
        self.error, self._endpoint, self._request = error, endpoint, request
        self._words = f"{error.what} {error.code} {error.param}"

    @cached_property
    def identity(self) -> tuple[str, object]:
        """A key that is equal for two refusals with the same cause, even if the cause has moved within the request."""
        return fingerprint(self.error.what), self._blamed_tool or self._blamed_file

    def likely_mends(self) -> Iterator[Mend]:
        """Yield the mends that the provider's error message points to. Of each kind, the smallest is first."""
        yield from self._mends_for_tools()
        yield from (mend for words, kind in self._kinds if words.search(self._words) for mend in kind())
        named = (name for name in self._endpoint.optional_fields if re.search(rf"\b{name}\b", self._words))
        yield from map(mends.omit_field, named)
        if isinstance(self.error, Filtered):
            yield from self._mends_for_filtered_texts()

    def other_mends(self) -> Iterator[Mend]:
        """Yield the mends that the error message does not point to, as guesses for when it is uninformative."""
        suspects = [kind for words, kind in self._kinds if not words.search(self._words)]
        if not is_claude(self._endpoint.base_model):  # only Claude's reasoning goes stale in normal use
            suspects = [kind for kind in suspects if kind != self._mends_for_reasoning]
        always_caches = isinstance(self._endpoint.wire, Anthropic)
        yield from (mend for kind in suspects for mend in kind() if not (always_caches and mend is mends.NO_CACHING))
        if re.search("schema|grammar", self._words, re.IGNORECASE) and len(self._request.tools) > 1:
            yield from map(mends.leave_out_tool, reversed(self._request.tools))

    @property
    def _kinds(self) -> list[tuple[re.Pattern[str], Callable[[], Iterator[Mend]]]]:
        kinds: dict[str, Callable[[], Iterator[Mend]]] = {
            r"\broles?\b": lambda: iter([mends.TAKE_TURNS]),
            FORMAT.pattern: lambda: iter([mends.NO_FORMAT]),
            "cache": lambda: iter([mends.NO_CACHING]),
            rf"{PICTURES.pattern}|{DOCUMENTS.pattern}|\bfile|media": self._mends_for_files,
            UNSIGNED: lambda: iter([mends.RETELL_STEPS]),
            "signature|thinking|reasoning|encrypted|extra_content": self._mends_for_reasoning,
        }
        return [(re.compile(words, re.IGNORECASE), kind) for words, kind in kinds.items()]

    def _mends_for_tools(self) -> Iterator[Mend]:
        tools = self._request.tools
        if PROPERTY_NAMES.search(self._words):
            yield mends.rename_properties(tools)
        if self._blamed_tool:
            yield mends.leave_out_tool(self._blamed_tool)
        elif re.search(r"\b(tools|functions)\b", self._words):
            limits = (int(number) for number in MAXIMUM.findall(self._words) if 0 < int(number) < len(tools))
            yield from (mends.limit_tools(tools, limit) for limit in limits)

    def _mends_for_files(self) -> Iterator[Mend]:
        """Yield mends that leave out files: first any that the error blames, then new ones, then those already seen."""
        files, history = all_files(self._request.history), self._request.history
        if TOO_MANY_FILES.search(self._words):
            yield from (mends.leave_out_files(files[:number]) for number in range(1, len(files) + 1))
        if self._blamed_file:
            yield mends.leave_out_files([self._blamed_file])
        seen = max((at for at, entry in enumerate(history) if isinstance(entry, Reply) and entry.items), default=0)
        new = sorted(all_files(history[seen:]), key=lambda file: (not self._is_named_kind(file), -len(file.base64)))
        groups: list[Sequence[File]] = [[file] for file in new]
        for size in range(2, len(new) + 1):
            groups += combinations(new, size) if len(new) <= MOST_COMBINED else [new[:size]]
        pictures, documents = ([file for file in files if file.is_picture is kind] for kind in (True, False))
        yield from map(mends.leave_out_files, filter(None, [*groups, pictures, documents, files]))

    def _is_named_kind(self, file: File) -> bool:
        return bool((PICTURES if file.is_picture else DOCUMENTS).search(self._words))

    def _mends_for_reasoning(self) -> Iterator[Mend]:
        """Yield mends that leave out reasoning: first from the blamed block onwards, and then all of it.

        Claude binds its thinking to all that came before it. So once one block is stale, every later one is.
        """
        history = self._request.history
        replies = [each for each in history if isinstance(each, Reply) and REASONING.search(jsontext.dumps(each.items))]
        if isinstance(part := self._blamed_part, dict) and isinstance(sign := part.get("signature"), str) and sign:
            first = next((at for at, reply in enumerate(replies) if sign in jsontext.dumps(reply.items)), 0)
            yield mends.leave_out_reasoning(replies[first:])
        yield mends.leave_out_reasoning(replies)

    def _mends_for_filtered_texts(self) -> Iterator[Mend]:
        """Yield mends that withhold the prompts and results that got no reply, which is where an earlier turn failed.

        The newest input is never withheld.
        """
        texts: list[Prompt | CallResult] = []
        for entry, following in pairwise(self._request.history):
            if isinstance(following, Prompt) and following.text.strip() and isinstance(entry, Prompt | Results):
                texts += entry.results if isinstance(entry, Results) else [entry]
        texts = [said for said in texts if not said.text.startswith((SUMMARY_LEAD, mends.WITHHELD))]
        yield from map(mends.withhold, [*([said] for said in reversed(texts)), texts])

    @cached_property
    def _blamed_tool(self) -> ToolSpec | None:
        if not OF_A_SCHEMA.search(self._words):
            return None
        tools, names = self._request.tools, TOOL_NAME.findall(self._words)
        places = [int(place) for place in TOOL_PLACE.findall(self._words) if int(place) < len(tools)]
        return next((tool for tool in tools if tool.name in names), tools[places[0]] if places else None)

    @cached_property
    def _blamed_file(self) -> File | None:
        part = jsontext.dumps(self._blamed_part)
        found = [file for file in all_files(self._request.history) if file.base64 in part]
        return found[0] if len(found) == 1 else None

    @cached_property
    def _blamed_part(self) -> Any:
        """The part of the request's body that the error names, or None."""
        if not (place := PLACE.search(self._words)):
            return None
        part: Any = self._endpoint.fields(self._request)
        with suppress(LookupError, TypeError):
            for key in re.findall(r"\w+", place[0]):
                part = part[int(key) if key.isdigit() else key]
            return part
        return None
