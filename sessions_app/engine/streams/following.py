"""The verbs `follow` and `afollow`. They import the rest late, so a worker never loads AG-UI's many models."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing
from typing import TYPE_CHECKING

from sessions_app.engine.db import Id, fetch
from sessions_app.models import Turn

from .readers import in_reader

if TYPE_CHECKING:
    from ag_ui.core import BaseEvent

    from .follower import Follower


def follow(turn: Turn | Id) -> Iterator["BaseEvent"]:
    """Yield the turn's AG-UI events, from its prompt to its end, however long that takes."""
    with closing(_follower(turn).batches()) as batches:
        for batch in batches:
            yield from (event for event, _ in batch)


async def afollow(turn: Turn | Id) -> AsyncIterator["BaseEvent"]:
    """Yield the turn's AG-UI events as `follow` does, with no thread and no database connection of its own."""
    async with aclosing((await in_reader(lambda: _follower(turn))).async_batches()) as batches:
        async for batch in batches:
            for event, _ in batch:
                yield event


def _follower(turn: Turn | Id) -> "Follower":
    from .follower import Follower
    from .runs import Run

    return Follower(Run.of_turn(fetch(Turn, turn)))
