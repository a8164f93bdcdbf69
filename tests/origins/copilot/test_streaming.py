"""A request to a provider while it is under way."""

import threading

import pytest
from django.db import connection

from sdk_bridge.copilot.conversation import Conversation
from sessions_app import engine
from tests.support.models import chunk, raw_provider, streamed


def test_a_reply_streams_through_before_it_has_ended(layover, shop, declare, monkeypatch):
    heard, run = threading.Event(), Conversation.run

    def listening(conversation, silence_seconds):
        for events in run(conversation, silence_seconds):
            if any(event.data.get("deltaContent") == "First, " for event in events):
                heard.set()
            yield events

    def reply(handler):
        streamed(chunk(content="First, "))(handler)
        handler.write(chunk("stop", content="then more." if heard.wait(30) else "and nobody heard it."))

    monkeypatch.setattr(Conversation, "run", listening)
    with raw_provider(reply) as provider:
        session = engine.start_session(declare(shop.agent, base_url=provider.url), "Go.")

        assert layover.resume(session.turns.get()).output == "First, then more."


@pytest.mark.parametrize("begun", [False, True], ids=["before the reply", "during the reply"])
@pytest.mark.parametrize(
    ("cause", "state"), [("cancel", "cancelled"), ("hand-back", "running"), ("silence", "running")]
)
def test_the_request_is_closed(layover, shop, declare, configure, stopping, begun, cause, state):
    def reply(handler):
        if begun:
            streamed(chunk(content="So far"))(handler)
        if cause == "cancel":
            engine.cancel(session)
            connection.close()
        elif cause == "hand-back":
            stopping.set()
        handler.wait_for_hang_up()

    configure(INACTIVITY_SECONDS=1 if cause == "silence" else 300)
    with raw_provider(reply) as provider:
        session = engine.start_session(declare(shop.agent, base_url=provider.url), "Go.")
        turn = layover.resume(session.turns.get())

        assert (provider.hung_up.wait(30), turn.state, len(provider.bodies)) == (True, state, 1)
