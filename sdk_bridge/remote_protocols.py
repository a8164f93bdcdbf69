"""The remote protocols that Layover speaks, by name."""

from .a2a.protocol import A2A
from .eve.protocol import Eve
from .remote_interface import RemoteProtocol

PROTOCOLS: dict[str, RemoteProtocol] = {protocol.name: protocol for protocol in [Eve(), A2A()]}
