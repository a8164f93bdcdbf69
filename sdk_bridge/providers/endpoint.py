"""Building a model's HTTP request: its wire, URL, headers and body. No I/O."""

import hashlib
import re
from dataclasses import replace
from urllib.parse import quote

import httpx

from sdk_bridge import jsontext

from .answer_schema import AnswerSchema
from .errors import ProviderError
from .families import ONLY_ON_RESPONSES, claude_version, gpt_version, is_claude, is_openai
from .history import Json, Request, digest
from .provider import Provider
from .schemas import with_array_items
from .wires.anthropic import Anthropic
from .wires.base import Wire
from .wires.completions import Completions
from .wires.responses import Responses

FIRST_AZURE_RESPONSES = "2025-03-01"
ONLY_WITH_TOOLS = {"tool_choice": None, "parallel_tool_calls": None}
MOST_TOOLS = {"api.deepseek.com": 128, "api.groq.com": 128, "generativelanguage.googleapis.com": 512}
NO_STRUCTURED_OUTPUT = {"api.deepseek.com"}
HEADER_VALUE = re.compile(r"[\t -~]*")


class Endpoint:
    def __init__(self, provider: Provider, model: str) -> None:
        self.provider, self.model = provider, model
        self._base = httpx.URL(provider.base_url)
        self.base_model = provider.base_model or model
        self.host = self._base.netloc.decode()
        self.wire = self._choose_wire()

    @property
    def origin(self) -> str:
        """A hash of the wire, URL and model, which marks the reasoning and signatures that came from this model."""
        facts = f"{self.wire.name} {self.host}{self._base.path.rstrip('/')} {self.model}"
        return hashlib.sha256(facts.encode()).hexdigest()[:16]

    @property
    def url(self) -> httpx.URL:
        base = self._base.path.rstrip("/")
        if self.provider.type == "azure":
            return self._azure_url(base)
        if self.provider.type == "anthropic":
            base = base.removesuffix("/v1")
        return self._base.copy_with(path=f"{base}/{self.wire.path}")

    def headers(self, key: str) -> httpx.Headers:
        ours = {"user-agent": "layover", "content-type": "application/json", "accept": "text/event-stream"}
        if self.provider.type == "anthropic":
            ours |= {"anthropic-version": "2023-06-01", "x-api-key": key}
        elif self.provider.type == "azure" and not _is_entra_token(key):
            ours["api-key"] = key
        else:
            ours["authorization"] = key and f"Bearer {key}"
        headers = ours | {name.lower(): value.strip() for name, value in self.provider.headers.items()}
        for name, value in headers.items():
            if not HEADER_VALUE.fullmatch(value):
                raise ProviderError(
                    f"got no request, since the header {name} would hold a line break or a character outside ASCII",
                    "Check its Provider's `api_key` and `headers`.",
                )
        return httpx.Headers({name: value for name, value in headers.items() if value})

    @property
    def most_tools(self) -> int | None:
        """The most tools that one request may have, where that is known."""
        is_openais = is_openai(self.base_model) or self._is_openai
        return 128 if is_openais and isinstance(self.wire, Completions) else MOST_TOOLS.get(self._base.host)

    @property
    def optional_fields(self) -> list[str]:
        """The fields that Layover sets by default, and that a request can do without."""
        ours = self.wire.defaults(self.base_model)
        return [name for name in ours if name != "max_tokens" and name not in self.provider.body]

    def body(self, request: Request) -> bytes:
        return jsontext.dumps(self.fields(request)).encode()

    def fields(self, request: Request) -> Json:
        tools = tuple(replace(tool, parameters=with_array_items(tool.parameters)) for tool in request.tools)
        ours = self.wire.body(replace(request, tools=tools))
        defaults = self.wire.defaults(self.base_model)
        fields = {
            "model": self.model,
            **ours,
            **(self._caching(ours, request) if request.wants_caching else {}),
            **{name: value for name, value in defaults.items() if name not in request.omitted_fields},
            **self.provider.body,
            **({} if tools else ONLY_WITH_TOOLS),
            "stream": True,
        }
        fields |= {name: fields.get(name, {}) | value for name, value in self.answer_format(request).items()}
        return {name: value for name, value in fields.items() if value is not None}

    def answer_format(self, request: Request) -> Json:
        """Return the field that asks for structured output, if this request is to have it.

        On many servers, a format keeps the model from calling any tool, with no error. So only OpenAI's and
        Anthropic's models get both.
        """
        if not (schema := AnswerSchema.of(request.answer_schema)):
            return {}
        if isinstance(self.wire, Anthropic):
            has_format = claude_version(self.base_model) >= (4, 5)
        else:
            has_format = is_openai(self.base_model) or not (request.tools or self._base.host in NO_STRUCTURED_OUTPUT)
        wanted = self.wire.answer_format(schema) if has_format else {}
        return {name: value for name, value in wanted.items() if _can_add(value, self.provider.body.get(name, {}))}

    @property
    def _is_openai(self) -> bool:
        return self.provider.type == "azure" or self._base.host.endswith("api.openai.com")

    def _caching(self, body: Json, request: Request) -> Json:
        """Return the fields that turn prompt caching on. Other providers cache without being asked."""
        is_qwen = self._base.host == "openrouter.ai" and self.model.startswith("qwen/")
        if isinstance(self.wire, Anthropic) or is_claude(self.base_model) or is_qwen:
            return self.wire.cache_marks(body)
        return {"prompt_cache_key": digest(request.instructions)} if self._base.host == "api.mistral.ai" else {}

    def _choose_wire(self) -> Wire:
        """Choose the API format from the provider's settings, or else from the model's name.

        Recent GPT models need Responses. On chat completions, gpt-5.4 cannot reason while it has tools, and gpt-5.6
        takes no tools at all.
        """
        if self.provider.type == "anthropic":
            return Anthropic()
        is_recent = gpt_version(self.base_model) >= ((5, 4) if self._is_openai else (5, 6))
        needs_responses = is_recent or ONLY_ON_RESPONSES.match(self.base_model)
        chosen = self.provider.wire_api or ("responses" if needs_responses else "completions")
        return Responses() if chosen == "responses" else Completions()

    def _azure_url(self, base: str) -> httpx.URL:
        root, _, rest = f"{base}/".partition("/openai/")
        root, rest = root.rstrip("/"), rest.rstrip("/")
        version, responses = self.provider.azure_api_version, isinstance(self.wire, Responses)
        if not version or (responses and version < FIRST_AZURE_RESPONSES):
            return self._base.copy_with(path=f"{root}/openai/v1/{self.wire.path}")
        deployment = rest if rest.startswith("deployments/") else f"deployments/{quote(self.model, safe='')}"
        path = f"{root}/openai/responses" if responses else f"{root}/openai/{deployment}/{self.wire.path}"
        return self._base.copy_with(path=path).copy_set_param("api-version", version)


def _can_add(ours: Json, theirs: object) -> bool:
    """Whether our keys can be merged into a field of a Provider's `body`. A field set to None stays removed."""
    return isinstance(theirs, dict) and not theirs.keys() & ours.keys()


def _is_entra_token(key: str) -> bool:
    """Whether a key is a Microsoft Entra token (a JWT). Azure takes that as a bearer, and other keys in `api-key`."""
    return key.startswith("eyJ") and key.count(".") == 2
