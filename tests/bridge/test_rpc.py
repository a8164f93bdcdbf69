import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from sdk_bridge.copilot.errors import RequestTimeout, RpcError, RuntimeGone
from sdk_bridge.copilot.framing import frame, read_message
from sdk_bridge.copilot.rpc import RpcConnection


class Peer:
    def __init__(self):
        (ours_in, theirs_out), (theirs_in, ours_out) = os.pipe(), os.pipe()
        self.reader, self.writer = os.fdopen(theirs_in, "rb"), os.fdopen(theirs_out, "wb", buffering=0)
        self.connection = RpcConnection(os.fdopen(ours_in, "rb"), os.fdopen(ours_out, "wb"), lambda message: None)


@pytest.fixture
def peer():
    peer = Peer()
    with peer.reader, peer.writer:
        yield peer


def test_threads_get_their_own_replies_in_any_order(peer):
    with ThreadPoolExecutor(20) as threads:
        replies = [threads.submit(peer.connection.request, "echo", {"n": n, "pad": "x" * 99_999}) for n in range(20)]
        for request in reversed([read_message(peer.reader) for _ in range(20)]):
            peer.writer.write(frame({"id": request["id"], "result": request["params"]["n"]}))

    assert [reply.result() for reply in replies] == list(range(20))


def test_a_peer_that_stops_reading_cannot_outlast_the_time_limit(peer):
    with pytest.raises(RequestTimeout, match=r"did not answer big in 0\.1 s"):
        peer.connection.request("big", {"pad": "x" * 5_000_000}, timeout=0.1)


@pytest.mark.parametrize(
    ("reply", "error", "words"),
    [
        (frame({"id": 1, "error": {"code": -1, "message": "no"}}), RpcError, "refused ask: no"),
        (b"Content-Length: 1\r\n\r\n{", RuntimeGone, "broken message"),
        (frame({"id": None, "error": {"code": -32700}}), RuntimeGone, "exited"),
    ],
)
def test_a_waiting_request_learns_what_went_wrong(peer, reply, error, words):
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(peer.connection.request, "ask", {})
        read_message(peer.reader)
        peer.writer.write(reply)
        peer.writer.close()

    with pytest.raises(error, match=words):
        answer.result()
