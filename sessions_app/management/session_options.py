"""The options `--metadata` and `--owner`, which describe the session that a command is about."""

import json
from typing import Any

from django.core.management import CommandError, CommandParser

from sessions_app.engine import InvalidInput, limits
from sessions_app.models import Session


def add_to(parser: CommandParser) -> None:
    parser.add_argument(
        "--metadata", type=json.loads, metavar="JSON", help='The session\'s, such as {"tenant": "acme"}.'
    )
    parser.add_argument("--owner", metavar="ID", help="The id of the user who owns the session.")


def sample_session(metadata: Any, owner: str | None) -> Session | None:
    """Make an unsaved session with this metadata and owner, or return None if neither is given."""
    if metadata is None and owner is None:
        return None
    try:
        return Session(metadata=limits.metadata(metadata), owner_id=owner and limits.existing_owner_id(owner))
    except InvalidInput as error:
        raise CommandError(str(error)) from None
