"""Whatever is lost, repeated or cut, a client ends with what is stored."""

from itertools import count
from random import Random

import pytest
from ag_ui import core as ag
from hypothesis import given, settings
from hypothesis import strategies as st

from sessions_app.engine.pubsub.mailboxes import DraftPiece
from sessions_app.engine.streams.client_state import ClientState, Stored, Writer
from sessions_app.engine.streams.parts import Text, ToolCall, ToolOutput, snapshot
from tests.support.ag_ui import Reader, RealClient, by_id, plain

IDS = {"thread_id": "thread", "run_id": "run"}


class Story:
    """A turn, and one client's connections to it. With `trouble` at 0, nothing goes wrong."""

    def __init__(self, random, trouble):
        self.random, self.trouble, self.numbers = random, trouble, count(1)
        self.parts, self.writer, self.ending = [Text("turn:prompt", "user", "Go.")], None, None
        self.reader, self.runs, self.late = Reader(), [], []
        self.connect()
        for _ in range(random.randint(0, 4)):
            self.step()
        self.writer, self.ending = None, ag.RunFinishedEvent(**IDS)
        while self.reader.events[-1]["type"] != "RUN_FINISHED":
            self.trouble *= 0.9
            self.tell(self.telling.catch_up(self.stored))

    @property
    def stored(self):
        return Stored(list(self.parts), self.writer, ending=self.ending)

    def goes_wrong(self, weight=1):
        return self.random.randrange(1000) > 999 - 1000 * self.trouble * weight

    def step(self):
        reply = self.attempt()
        while self.goes_wrong(2):
            self.writer = None if self.random.randrange(2) else self.writer
            self.change()
            reply = self.attempt()
        calls = [ToolCall(f"{reply.id}:{each}", reply.id, "look", "{}") for each in range(self.random.randint(0, 3))]
        text = "Corrected." if self.goes_wrong() else reply.text + self.random.choice(["", "The rest."])
        self.parts += [Text(reply.id, "assistant", text)] * bool(text) + calls
        self.writer = None
        self.change()
        self.random.shuffle(calls)
        for each in calls:
            self.parts.insert(self.parts.index(each) + 1, ToolOutput(f"{each.id}:result", each.id, "Found.", {}))
            self.change()

    def attempt(self):
        self.writer = Writer("turn", number := next(self.numbers))
        self.change()
        text = ""
        for _ in range(self.random.randint(0, 4)):
            offset, text = len(text), text + self.random.choice(["a ", "é🙂", "\n\n"])
            offset *= bool(self.random.randrange(3))  # now and then it is sent whole
            self.late.append(piece := DraftPiece("session", number, str(number), offset, text[offset:]))
            for each in [piece] * (not self.goes_wrong()) + [self.random.choice(self.late)] * self.goes_wrong():
                self.tell(self.telling.add_piece(each))
        return Text(f"turn:{number}", "assistant", text)

    def change(self):
        if not self.goes_wrong(2):
            self.tell(self.telling.catch_up(self.stored))

    def connect(self):
        self.telling = ClientState(self.reader.last_id)
        self.runs.append([started := plain(ag.RunStartedEvent(**IDS))])
        self.reader.take(started)
        self.tell(self.telling.catch_up(self.stored))

    def tell(self, told):
        for event, key in told:
            if self.goes_wrong(0.3):
                self.connect()
                return
            self.runs[-1].append(plain(event))
            self.reader.take(plain(event), key)

    def check(self, messages):
        stored = by_id(plain(snapshot(self.parts))["messages"])
        assert messages == stored
        assert [key for key in messages if "result" not in key] == [key for key in stored if "result" not in key]


@settings(max_examples=600)
@given(st.integers(0, 2**32), st.sampled_from([0.05, 0.15, 0.3]))
def test_a_client_ends_with_the_stored_transcript(seed, trouble):
    story = Story(Random(seed), trouble)

    story.check(story.reader.messages)


@given(st.integers(0, 2**32))
def test_with_no_trouble_nothing_is_taken_back(seed):
    story = Story(Random(seed), 0)

    story.check(story.reader.messages)
    assert "MESSAGES_SNAPSHOT" not in [event["type"] for event in story.reader.events]


@pytest.mark.programs
def test_a_result_that_is_told_during_a_later_draft_ends_up_with_its_call():
    telling, writer = ClientState(), Writer("turn", 1)
    parts = [ToolCall("turn:1:0", "turn:1", "look", "{}"), ToolOutput("turn:1:0:result", "turn:1:0", "Found.", {})]
    told = [(ag.RunStartedEvent(**IDS), ""), *telling.catch_up(Stored(parts[:1], writer))]
    told += telling.add_piece(DraftPiece("session", 1, "2", 0, "It is "))
    told += telling.catch_up(Stored(parts, writer))
    parts.append(Text("turn:2", "assistant", "It is there."))
    told += telling.catch_up(Stored(parts, ending=ag.RunFinishedEvent(**IDS)))
    events = [plain(event) for event, _ in told]

    with RealClient() as client:
        messages = by_id(client.run(events=events, open={"threadId": "thread"}).messages)

    assert list(messages.values()) == [("look", "{}"), ("tool", "Found."), ("assistant", "It is there.")]
    assert Reader().read((event, "") for event in events).said == list(messages.values())


@pytest.mark.programs
def test_the_real_client_takes_the_same_stories():
    with RealClient() as client:
        for seed in range(150):
            story = Story(Random(seed), 0.15)
            for number, events in enumerate(story.runs):
                run = client.run(events=events, **({} if number else {"open": {"threadId": "thread"}}))
                assert run.error is None, seed

            story.check(by_id(run.messages))
