"""Where a model's requests go, on which wire, and with what in them. No I/O."""

import hashlib
import re
from dataclasses import replace
from urllib.parse import quote

import httpx

from sdk_bridge import jsontext

from .errors import ProviderError
from .families import gpt_version
from .history import Request
from .provider import Provider
from .schemas import accepted
from .wires.anthropic import Anthropic
from .wires.base import Wire
from .wires.completions import Completions
from .wires.responses import Responses

FIRST_AZURE_RESPONSES = "2025-03-01"
ONLY_WITH_TOOLS = {"tool_choice": None, "parallel_tool_calls": None}
HEADER_VALUE = re.compile(r"[\t -~]*")


class Endpoint:
    def __init__(self, provider: Provider, model: str) -> None:
        self.provider, self.model = provider, model
        self._base = httpx.URL(provider.base_url)
        self._base_model = provider.base_model or model
        self.host = self._base.netloc.decode()
        self.wire = self._choose_wire()

    @property
    def origin(self) -> str:
        """Tells this model's reasoning and signatures from those of any other."""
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

    def body(self, request: Request) -> bytes:
        tools = tuple(replace(tool, parameters=accepted(tool.parameters)) for tool in request.tools)
        fields = {
            "model": self.model,
            **self.wire.body(replace(request, tools=tools)),
            **self.wire.defaults(self._base_model),
            **self.provider.body,
            **({} if tools else ONLY_WITH_TOOLS),
            "stream": True,
        }
        return jsontext.dumps({name: value for name, value in fields.items() if value is not None}).encode()

    def _choose_wire(self) -> Wire:
        """On chat completions, gpt-5.4 cannot reason while it has tools, and gpt-5.6 takes no tools at all."""
        if self.provider.type == "anthropic":
            return Anthropic()
        has_responses = self.provider.type == "azure" or self._base.host.endswith("api.openai.com")
        needs_responses = gpt_version(self._base_model) >= ((5, 4) if has_responses else (5, 6))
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


def _is_entra_token(key: str) -> bool:
    """Azure takes a resource's key in `api-key`, and a Microsoft Entra token, which is a JWT, as a bearer."""
    return key.startswith("eyJ") and key.count(".") == 2
