"""A JSON-RPC connection that threads can share."""

import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any

from .errors import RequestTimeout, RpcError, RuntimeGone
from .framing import Message, frame, read_message

METHOD_NOT_FOUND = -32601
REQUEST_SECONDS = 30.0


class RpcConnection:
    """A thread-safe JSON-RPC connection over a pair of byte streams.

    One thread reads and another writes, so a peer that stops reading cannot block a request past its timeout.
    `on_message` gets the peer's requests and notifications, on the reader thread.
    """

    def __init__(self, reader: IO[bytes], writer: IO[bytes], on_message: Callable[[Message], None]) -> None:
        self.closed_because: str | None = None
        self.read_error: Exception | None = None  # what closed it, if anything but the end of the stream did
        self._ids = itertools.count(1)
        self._lock = threading.Lock()
        self._replies: dict[object, Future[Message]] = {}
        self._unsent: SimpleQueue[bytes | None] = SimpleQueue()
        threading.Thread(target=self._write, args=(writer,), name="copilot-write", daemon=True).start()
        threading.Thread(target=self._read, args=(reader, on_message), name="copilot-read", daemon=True).start()

    def request(self, method: str, params: Message, timeout: float = REQUEST_SECONDS) -> Any:
        request_id, future = self._begin(method, params)
        try:
            return result_of(method, future.result(timeout))
        except TimeoutError:
            raise RequestTimeout(f"The Copilot runtime did not answer {method} in {timeout:g} s.") from None
        finally:
            with self._lock:
                self._replies.pop(request_id, None)

    def begin(self, method: str, params: Message) -> Future[Message]:
        """Send a request without waiting. The future's callbacks get the whole reply, on the reader thread."""
        return self._begin(method, params)[1]

    def respond(self, request_id: object, result: Message) -> None:
        self._send(id=request_id, result=result)

    def refuse(self, request: Message) -> None:
        error = {"code": METHOD_NOT_FOUND, "message": f"Unhandled method {request['method']}"}
        self._send(id=request["id"], error=error)

    def close(self, reason: str = "The connection to the Copilot runtime was closed.") -> None:
        with self._lock:
            self.closed_because = self.closed_because or reason
            unanswered, self._replies = self._replies, {}
        for future in unanswered.values():
            future.set_exception(RuntimeGone(self.closed_because))
        self._unsent.put(None)

    def _begin(self, method: str, params: Message) -> tuple[int, Future[Message]]:
        future: Future[Message] = Future()
        with self._lock:
            if self.closed_because:
                raise RuntimeGone(self.closed_because)
            request_id = next(self._ids)
            self._replies[request_id] = future
        self._send(id=request_id, method=method, params=params)
        return request_id, future

    def _send(self, **message: Any) -> None:
        self._unsent.put(frame({"jsonrpc": "2.0", **message}))

    def _write(self, writer: IO[bytes]) -> None:
        with suppress(OSError), writer:  # the reader reports a peer that is gone
            while data := self._unsent.get():
                writer.write(data)
                writer.flush()

    def _read(self, reader: IO[bytes], on_message: Callable[[Message], None]) -> None:
        try:
            with reader:
                while (message := read_message(reader)) is not None:
                    if "method" in message:
                        on_message(message)
                    else:
                        self._resolve(message)
        except Exception as error:
            self.read_error = error
            self.close(f"The Copilot runtime sent a broken message: {error}.")
        else:
            self.close("The Copilot runtime exited.")

    def _resolve(self, reply: Message) -> None:
        with self._lock:
            future = self._replies.pop(reply.get("id"), None)
        if future:
            future.set_result(reply)


def result_of(method: str, reply: Message) -> Any:
    if error := reply.get("error"):
        raise RpcError(method, error.get("code"), error.get("message"))
    return reply.get("result")
