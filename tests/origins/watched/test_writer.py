"""Orders of events that the real CLI cannot be made to give on demand."""

from datetime import timedelta

import pytest
from django.utils import timezone

from sdk_bridge.copilot.watch.events import parse_events
from sessions_app.models import Runtime
from sessions_app.origins.watched.models import WatchedServer, WatchedSession
from sessions_app.origins.watched.writer import SessionWriter

WORKS, ANSWERS = ("assistant.turn_start", {}), ("assistant.message", {"content": "Done."})


def said(text, **fields):
    return "user.message", {"content": text, **fields}


def read(*events):
    """Store the events as those of one session, and return it."""
    server = WatchedServer.objects.create(name="prod", runtime=Runtime.objects.create(negotiated_protocol=3))
    watch = WatchedSession.objects.create(server=server, remote_id="one")
    times = (timezone.now() + timedelta(seconds=number) for number in range(len(events)))
    wires = [
        {"id": str(at), "type": kind, "data": data, "timestamp": at.isoformat()}
        for at, (kind, data) in zip(times, events, strict=True)
    ]
    (writer := SessionWriter(watch, None)).add(parse_events(wires))
    writer.end()
    writer.save()
    return writer.session


@pytest.mark.parametrize(
    ("events", "prompts", "added"),
    [
        ([said("Go."), WORKS, ANSWERS, said("Go on.", isAutopilotContinuation=True)], ["Go."], []),
        (
            [said("Go."), WORKS, said("<skill>", source="skill-pdf"), said("Now.", delivery="steering")],
            ["Go."],
            ["Now."],
        ),
        ([said("Go."), WORKS, said("Mind the limit.", source="system")], ["Go."], []),
        ([said("It is May.", source="system", delivery="idle"), said("Go.", delivery="idle")], ["Go."], []),
        ([said("Go."), WORKS, ANSWERS, said("Help.", source="agent-bob", delivery="queued")], ["Go.", ""], []),
        ([said("Hm.", source="new", delivery="idle"), WORKS, said("Now.", delivery="steering")], [""], ["Now."]),
    ],
)
def test_an_injected_message_is_no_prompt(db, events, prompts, added):
    session = read(*events, WORKS, ANSWERS)

    assert [(turn.prompt, turn.state) for turn in session.turns.all()] == [(each, "completed") for each in prompts]
    assert [each.text for each in session.messages() if each.role == "user"] == [*filter(None, prompts), *added]
