"""`follow`, `afollow` and the route, on the real runtime."""

import asyncio
import gc
import threading
from itertools import islice, pairwise

import pytest
from django.db import transaction
from hypothesis import given
from hypothesis import strategies as st

from sdk_bridge.redaction import REDACTED
from sdk_bridge.testing import Comment, Fail, Typing, call
from sessions_app import engine
from sessions_app.agents import Refuse, ask_user, tool
from sessions_app.engine.pubsub import listening, mailboxes, sending
from sessions_app.engine.streams.follower import Follower
from sessions_app.engine.streams.runs import Run
from sessions_app.redaction import StreamRedactor, hide, new_token, redaction_scope, without_secrets
from sessions_app.web.event_streams import KEEP_ALIVE, encoded, place_for_stream
from tests.support.ag_ui import Reader, events_in, plain
from tests.support.events import raw_events
from tests.support.models import chunk, raw_provider, streamed
from tests.support.rows import everything_stored, fresh, parked_call, user_with
from tests.support.shop import agent_with, skip_back_off, sub_agent
from tests.support.waiting import eventually

KEY = "sk-a-key-that-comes-in-pieces"


def following(turn):
    return ((plain(event), "") for event in engine.follow(turn))


def stream(api, turn, last_id=""):
    return api.get(f"/api/v1/turns/{turn.id}/stream", headers={"Last-Event-ID": last_id})


def start(agent, prompt="Go."):
    return engine.start_session(agent, prompt).turns.get()


def in_two(first, gate, rest):
    def reply(handler):
        streamed(*(chunk(content=each) for each in first))(handler)
        gate.wait(30)
        handler.write(*rest)

    return reply


@pytest.mark.parametrize("wire", ["responses"])
def test_commentary_and_the_answer_are_written_as_two_messages_and_thoughts_as_none(layover, shop, declare, work_aside):
    prompt = layover.model.script(
        Typing(0.02, Comment("I will check.", "<think>A private thought.</think> It is late."))
    )
    source = following(turn := start(declare(shop.agent), prompt))
    reader = Reader().read(source, lambda reader: reader.has(prompt))
    work_aside()

    reader.read(source)

    assert reader.said[1:] == [("assistant", "I will check."), ("assistant", "It is late.")]
    assert reader.messages == {each.id: (each.role, each.text) for each in turn.session.messages()}
    assert ("private" in str(reader.events), "MESSAGES_SNAPSHOT" in str(reader.events)) == (False, False)


def test_text_comes_while_the_model_writes_and_is_never_a_row(shop, declare, work_aside, gate):
    with raw_provider(in_two(["One, ", "two, "], gate, [chunk("stop", content="three.")])) as provider:
        source = following(turn := start(declare(shop.agent, base_url=provider.url)))
        reader = Reader().read(source, lambda reader: reader.has("Go."))
        work_aside()

        reader.read(source, lambda reader: reader.has("two, "))
        assert (fresh(turn).output, "two, " in everything_stored()) == (None, False)
        late = Reader().read(following(turn), lambda reader: reader.has("two, "))
        gate.set()
        reader.read(source)

    assert late.said == [("user", "Go."), ("assistant", "One, two, ")]
    assert reader.messages == {each.id: (each.role, each.text) for each in turn.session.messages()}
    assert (reader.events[-1]["result"], reader.events[-1]["outcome"]) == ("One, two, three.", {"type": "success"})
    assert "MESSAGES_SNAPSHOT" not in [event["type"] for event in reader.events]
    assert not [event for event in raw_events() if "delta" in event.type]


def test_a_repeated_attempt_takes_its_draft_back(layover, shop, declare, work_aside, gate):
    with raw_provider(in_two(["Wrong"], gate, []), streamed(chunk("stop", content="Right."))) as provider:
        source = following(turn := start(declare(shop.agent, base_url=provider.url)))
        work = work_aside()
        reader = Reader().read(source, lambda reader: reader.has("Wrong"))
        gate.set()
        work.result()

        reader.read(source, lambda reader: reader.waiting)
        assert (reader.said, reader.waiting) == ([("user", "Go.")], [{"kind": "provider"}])
        skip_back_off(layover)
        layover.resume(turn)

    assert reader.read(source).said == [("user", "Go."), ("assistant", "Right.")]


def test_a_secret_that_is_split_between_pieces_is_redacted(shop, declare, work_aside, gate):
    token = new_token()
    pieces = ["It is ", KEY[:2], KEY[2:15], f"{KEY[15:]} or {token[:2]}", token[2:30], f"{token[30:]}, not sk-a"]
    with raw_provider(in_two(pieces, gate, [chunk("stop", content="ll")])) as provider:
        source = following(turn := start(declare(shop.agent, base_url=provider.url, api_key=KEY)))
        work_aside()
        reader = Reader().read(source, lambda reader: reader.has(", not "))
        gate.set()
        reader.read(source)

    text = "".join(event.get("delta", "") for event in reader.events)
    assert text == f"Go.{fresh(turn).output}" == f"Go.It is {REDACTED} or {without_secrets(token)}, not sk-all"


@given(
    st.lists(st.sampled_from([KEY, KEY[:9], "lcb_" + "a" * 43, "lcb_", "l", " ", "s", "sk-1234", "-abc", "%20"])),
    st.sets(st.integers(0, 200)),
)
def test_pieces_are_redacted_as_the_whole_is(words, cuts):
    text, cuts = "".join(words), sorted({0, 10_000, *cuts})
    with redaction_scope():
        hide([KEY, "sk-1234", "1234-abc"])
        redactor = StreamRedactor()
        told = "".join(redactor.feed(text[start:end]) for start, end in pairwise(cuts))

        assert told + (rest := redactor.rest()) == without_secrets(text)
        assert len(rest) < len(new_token()) + len(KEY)


def test_calls_results_and_what_the_turn_waits_for(layover, shop):
    task = layover.model.script(call("ask_user", question="Which?", choices=["A"]), "Found.")
    agent = agent_with(*shop.agent.tools, sub_agent("scout", ask_user))
    turn = layover.run(agent, [call("refund", cents=5), call("scout", message=task)], "Done.", prompt="Go.")
    reader = Reader().read(source := following(turn), lambda reader: reader.waiting)

    waits = {each["kind"]: each for each in reader.waiting}
    assert (waits["permission"]["approver"], waits["question"]["choices"]) == ("staff", ["A"])
    assert reader.messages[waits["agent"]["toolCallId"]][0] == "scout"

    engine.approve(waits["permission"]["id"])
    layover.work()
    reader.read(source, lambda reader: len(reader.waiting) == 2)
    assert reader.said[-1] == ("tool", "<refunded 5>")

    layover.answer(turn, "A")
    assert reader.read(source).said[-2:] == [("tool", "Found."), ("assistant", "Done.")]
    assert reader.waiting == []


def test_a_stream_that_is_cut_at_any_event_goes_on_with_nothing_twice(layover, shop, api):
    turn = layover.run(shop.agent, [call("look", value="a"), call("look", value="b")], "Both.")
    whole = Reader().read(events_in(stream(api, turn)))
    assert [role for role, _ in whole.said] == ["user", "look", "tool", "look", "tool", "assistant"]

    for length in range(len(whole.events)):
        reader = Reader().read(islice(events_in(first := stream(api, turn)), length))
        first.close()
        assert reader.read(events_in(stream(api, turn, reader.last_id))).messages == whole.messages

    assert stream(api, turn, whole.last_id).status_code == 204
    assert Reader().read(events_in(stream(api, turn, "9-9-9"))).messages == whole.messages


def test_with_no_news_at_all_a_follower_ends_with_the_transcript(layover, shop, monkeypatch):
    monkeypatch.setattr(sending, "_send", lambda channel, news: None)
    monkeypatch.setattr(listening, "POLL_SECONDS", 0.05)
    turn = layover.run(shop.agent, call("refund", cents=5), Typing(0.01, "It is paid."))
    reader = Reader().read(source := following(turn), lambda reader: reader.waiting)
    threading.Event().wait(0.3)  # for the first poll, which always reads

    engine.approve(turn.calls.get())
    layover.work()

    assert reader.read(source).said[-1] == ("assistant", "It is paid.")


def test_a_reader_that_reads_nothing_holds_up_nothing_and_keeps_little(layover, shop):
    words = " ".join(map(str, range(5 * mailboxes.MOST_PIECES)))
    source = following(turn := start(layover.use(shop.agent), layover.model.script(Typing(0.002, words))))
    reader = Reader().read(source, lambda reader: reader.said)

    assert layover.resume(turn).output == words
    [mailbox] = mailboxes._open[str(turn.session_id)]
    assert 0 < len(mailbox._pieces) <= mailboxes.MOST_PIECES
    assert reader.read(source).said[-1] == ("assistant", words)


def test_leaving_cancels_nothing_and_leaves_nothing(layover, shop, api):
    turn = layover.run(shop.agent, call("refund", cents=5))
    Reader().read(events_in(response := stream(api, turn)), lambda reader: reader.waiting)

    response.close()
    gc.collect()  # for streams that earlier tests left open

    assert (fresh(turn).state, mailboxes.channels()) == ("parked", set())
    assert (response["X-Accel-Buffering"], "no-transform" in response["Cache-Control"]) == ("no", True)
    eventually(lambda: not [each for each in threading.enumerate() if each.name.startswith("layover-stream")])


def test_afollow(layover, shop, work_aside):
    turn = start(layover.use(shop.agent), layover.model.script(Typing(0.05, "One two three.")))

    async def read():
        events = []
        async for event in engine.afollow(turn.id):
            if not events:
                work_aside()
            events.append((plain(event), ""))
        return Reader().read(events)

    assert asyncio.run(read()).said[-1] == ("assistant", "One two three.")


def test_each_way_to_end_and_what_an_owner_is_told(layover, api, api_as):
    @tool
    def broken() -> None:
        raise ValueError("the-traceback")

    def refuse(agent, session):
        raise Refuse("No budget.")

    hers = api_as(ana := user_with(staff=False))
    failed = layover.run(agent_with(broken), call("broken"), Fail(400, "the-instructions"), owner=ana)
    refused = layover.run(agent_with(configure=refuse), owner=ana)
    cancelled = layover.run(agent_with(ask_user), call("ask_user", question="?"), owner=ana)
    engine.cancel(cancelled.session)

    def told(client, turn):
        return Reader().read(events_in(stream(client, turn))).events

    assert [word in str(told(api, failed)) for word in ("the-traceback", "the-instructions")] == [True, True]
    assert "the-" not in str(told(hers, failed))
    assert told(hers, failed)[-1] == {"type": "RUN_ERROR", "message": "The turn failed.", "code": "failed"}
    assert told(hers, refused)[-1] == {"type": "RUN_ERROR", "message": "No budget.", "code": "refused"}
    assert told(hers, cancelled)[-1]["outcome"] == {"type": "cancelled"}


@pytest.mark.no_runtime
def test_a_quiet_stream_sends_keep_alives_and_ends_if_its_session_is_deleted(layover):
    turn = parked_call().turn
    (follower := Follower(Run.of_turn(turn))).silence_seconds = 0.01
    batches = follower.batches()

    assert KEEP_ALIVE in map(encoded, islice(batches, 4))
    turn.session.delete()
    assert [batch for batch in batches if batch][-1][-1][0].code == "not_found"


@pytest.mark.no_runtime
def test_waiting_inside_a_transaction_is_refused(layover):
    with transaction.atomic(), pytest.raises(engine.Conflict, match="inside a transaction"):
        list(engine.follow(parked_call().turn))


@pytest.mark.no_runtime
def test_under_wsgi_a_stream_past_the_cap_gets_a_503(layover, api, configure):
    configure(WSGI_STREAMS=1)
    first = stream(api, turn := parked_call().turn)

    refused = stream(api, turn)
    first.close()

    assert (refused.status_code, refused["Retry-After"], refused.json()["code"]) == (503, "5", "too_many_streams")
    assert "WSGI_STREAMS" in refused.json()["error"]
    (again := stream(api, turn)).close()
    assert again.status_code == 200


@pytest.mark.no_runtime
def test_a_response_that_a_middleware_drops_frees_its_place(layover, rf, configure):
    configure(WSGI_STREAMS=1)
    follower = Follower(Run.of_turn(parked_call().turn))

    for _ in range(2):
        with place_for_stream(rf.get("/"), lambda: None) as respond:
            assert respond(follower).status_code == 200
        del respond
