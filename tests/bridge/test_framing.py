import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdk_bridge import jsontext
from sdk_bridge.copilot.framing import frame, read_message
from tests.support.strategies import any_text, json_values

messages = st.lists(st.fixed_dictionaries({"params": json_values}), max_size=4)


class Trickle(io.RawIOBase):
    """A pipe that gives a few bytes at a time."""

    def __init__(self, data, step):
        self.data, self.step = io.BytesIO(data), step

    def readable(self):
        return True

    def readinto(self, buffer):
        return self.data.readinto(memoryview(buffer)[: self.step])


def read_all(stream):
    return list(iter(lambda: read_message(stream), None))


def mended(value):
    return jsontext.loads(jsontext.well_formed(json.dumps(value, ensure_ascii=False)))


@given(messages, st.integers(1, 9))
def test_messages_arrive_whole_however_the_bytes_are_split(sent, step):
    assert read_all(io.BufferedReader(Trickle(b"".join(map(frame, sent)), step))) == mended(sent)


@given(messages, st.data())
def test_a_stream_that_is_cut_gives_only_whole_messages(sent, data):
    wire = b"".join(map(frame, sent))
    cut = data.draw(st.integers(0, len(wire)))
    whole = sum(len(b"".join(map(frame, sent[: n + 1]))) <= cut for n in range(len(sent)))

    assert read_all(io.BytesIO(wire[:cut])) == mended(sent[:whole])


@given(any_text)
def test_no_lone_surrogate_is_sent(text):
    assert read_all(io.BytesIO(frame({"text": f"{text}\ud800"})))[0]["text"].endswith("\ufffd")


def test_header_case_other_headers_and_chatter_are_tolerated():
    assert read_all(io.BytesIO(b"hello\n\ncontent-length:2\nContent-Type: x\r\n\r\n{}")) == [{}]


@pytest.mark.parametrize(
    "rest", [b"-1\r\n\r\n", b"ten\r\n\r\n", b"999999999999\r\n\r\n", b"2\r\n\r\n[]", b"1\r\n\r\n{"]
)
def test_a_broken_frame_is_an_error(rest):
    with pytest.raises(ValueError):
        read_message(io.BytesIO(b"Content-Length: " + rest))


@given(json_values)
def test_any_json_survives_storage(value):
    text = jsontext.dumps(value)

    assert "\0" not in text.encode().decode()
    assert jsontext.loads(text) == json.loads(json.dumps(value))
