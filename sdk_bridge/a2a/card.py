"""A2A agent cards: parsing a callee's card, and building Layover's own. No I/O."""

from dataclasses import dataclass
from importlib.metadata import version as installed_version
from typing import Any

import httpx
from a2a import types as pb
from a2a.client.card_resolver import parse_agent_card
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from google.protobuf.json_format import ParseError

from sdk_bridge import jsontext
from sdk_bridge.http import host_of
from sdk_bridge.remote import RemoteError, RemoteMismatch

from .versions import SPOKEN, Version

PATH = "/.well-known/agent-card.json"
OWN_VERSION = installed_version("layover")
BINDING = "JSONRPC"
MOST_NAMED = 10  # the most interfaces that an error names, and the most skills listed as capabilities


@dataclass(frozen=True)
class Agreement:
    """The interface that was chosen from a callee's agent card, and the callee's capabilities."""

    url: str
    version: Version
    tenant: str
    pushes: bool
    streams: bool
    capabilities: tuple[str, ...]


def address_of(url: str) -> str:
    """Return the URL of an agent's card, given that URL or the agent's base URL."""
    return url if url.lower().endswith(".json") else url.rstrip("/") + PATH


def agree(body: Any, card_url: str) -> Agreement:
    """Parse an agent card, and choose its first interface that Layover supports and that has the card's origin."""
    try:
        card = parse_agent_card(jsontext.loads_as_floats(jsontext.dumps_well_formed(body)))
    except (ParseError, TypeError, ValueError) as error:
        raise RemoteError(f"Its agent card cannot be read: {str(error)[:200]}") from None
    spoken = [
        (each, version)
        for each in card.supported_interfaces
        if each.protocol_binding.upper() == BINDING and (version := Version.named(each.protocol_version))
    ]
    if not spoken:
        theirs = (
            f"{each.protocol_version[:20]} over {each.protocol_binding[:40]}" for each in card.supported_interfaces
        )
        offered = ", ".join(list(dict.fromkeys(theirs))[:MOST_NAMED]) or "no interface"
        raise RemoteMismatch(f"Its agent card offers {offered}, and Layover speaks A2A {SPOKEN} over {BINDING}.")
    if required := [each.uri for each in card.capabilities.extensions if each.required]:
        raise RemoteMismatch(f"It requires the extension {required[0][:200]}, and Layover has none.")
    for interface, version in spoken:
        if host_of(interface.url) and _origin(interface.url) == _origin(card_url):
            pushes, streams = card.capabilities.push_notifications, card.capabilities.streaming
            return Agreement(interface.url, version, interface.tenant, pushes, streams, _capabilities(card))
    raise RemoteError(
        f"Its agent card points to {spoken[0][0].url[:200]}, and Layover sends nothing to any other address than the "
        f"declared {_origin(card_url)}. Declare the one that the card names, or correct the card."
    )


def own_card(
    name: str, description: str, url: str, *, schemes: list[str], streams: bool, takes: list[str], gives: str
) -> dict[str, Any]:
    """Build the card of an agent that Layover serves, as one document for clients of both A2A versions.

    `schemes` are the accepted schemes of the Authorization header.
    """
    description = jsontext.well_formed(description) or f"The agent {name}."
    card = pb.AgentCard(
        name=name,
        description=description,
        version=OWN_VERSION,
        supported_interfaces=[
            pb.AgentInterface(url=url, protocol_binding=BINDING, protocol_version=each.text) for each in Version
        ],
        capabilities=pb.AgentCapabilities(streaming=streams, push_notifications=True, extended_agent_card=False),
        default_input_modes=takes,
        default_output_modes=[gives],
        skills=[pb.AgentSkill(id=name, name=name, description=description, tags=[name])],
    )
    for scheme in schemes:
        card.security_schemes[scheme.lower()].http_auth_security_scheme.scheme = scheme
        card.security_requirements.add().schemes[scheme.lower()].SetInParent()
    return agent_card_to_dict(card)


def _origin(url: str) -> str:
    parsed = httpx.URL(url)
    return f"{parsed.scheme}://{parsed.netloc.decode()}"


def _capabilities(card: pb.AgentCard) -> tuple[str, ...]:
    has = card.capabilities
    named = {"push notifications": has.push_notifications, "streaming": has.streaming}
    skills = (f"the skill {(skill.name or skill.id)[:64]}" for skill in card.skills[:MOST_NAMED])
    return (*(name for name, is_there in named.items() if is_there), *skills)
