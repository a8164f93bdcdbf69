"""The option `--watch`, which declares one server for as long as a command runs."""

import os
import re
from contextlib import AbstractContextManager

from django.core.management import CommandError, CommandParser

from sdk_bridge.copilot.watch.link import host_and_port
from sessions_app.agents import CopilotServer
from sessions_app.declarations import registry

TOKEN_VARIABLE = "COPILOT_CONNECTION_TOKEN"


def add_to(parser: CommandParser) -> None:
    parser.add_argument("--watch", metavar="HOST:PORT", help=f"a Copilot server, whose token is in {TOKEN_VARIABLE}")


def declared(address: str | None) -> AbstractContextManager[None]:
    """Return a context manager that declares the server at this address, if one is given.

    The server is named after its address, such as localhost-4321.
    """
    if address is None:
        return registry.registered()
    try:
        host, port = host_and_port(address)
    except ValueError as error:
        raise CommandError(f"--watch: {error}") from None
    name = f"{re.sub('[^a-z0-9_]+', '-', host.lower())[:58]}-{port}"
    return registry.registered(CopilotServer(name, address=address, token=os.environ.get(TOKEN_VARIABLE, "")))
