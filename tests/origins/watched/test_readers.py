"""A reader begins whenever its watcher gets to it, which may be between any two events."""

from contextlib import closing

import pytest

from sdk_bridge.copilot.watch.events import parse_events
from sdk_bridge.copilot.watch.readers import reader_of
from sdk_bridge.copilot.watch.server import READ_LOG, Server
from sdk_bridge.testing import call

pytestmark = [pytest.mark.programs, pytest.mark.no_runtime]


def steps_of_log(server, session_id):
    """Each event of the log, with the cursor that follows it."""
    steps, reply = [], {"hasMore": True}
    while reply["hasMore"]:
        place = {"cursor": reply["cursor"]} if steps else {}
        reply = server.link.ask(READ_LOG, dict, sessionId=session_id, max=1, **place)
        steps += [(event, reply["cursor"]) for event in reply["events"]]
    return steps


def as_it_was_after(steps):
    """The server's answers at that moment. Only a read from a cursor gets what came later."""
    happened, cursor = {event["id"] for event, _ in steps}, steps[-1][1]

    def spoil(message, request):
        if request.get("method") == "session.eventLog.tail":
            message["result"]["cursor"] = cursor
        elif request.get("method") == READ_LOG and "cursor" not in request["params"]:
            message["result"]["events"] = [each for each in message["result"]["events"] if each["id"] in happened]
        return message

    return spoil


def test_a_reader_that_begins_at_any_moment_of_a_turn_misses_nothing(owner, tap):
    owner.run(session := owner.create(), call("look", value=1), "Done.")
    with closing(Server(tap.address, tap.token, 10)) as server:
        steps = steps_of_log(server, session.session_id)
        events = parse_events(event for event, _ in steps)
        wanted = {event.id: event.type for event in events if event.is_durable or event.type == "assistant.usage"}
        assert list(wanted.values()).count("assistant.usage") == 2

        for count, (last, _) in enumerate(steps, 1):
            tap.spoil = as_it_was_after(steps[:count])
            with closing(reader_of(server, session.session_id, "")) as reader:
                got = {event.id for _ in ("so far", "the rest") for event in reader.read().events}

            assert [kind for key, kind in wanted.items() if key not in got] == [], f"after {last['type']}"
