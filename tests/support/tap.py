"""A relay in front of a real server. It records what a client asks, and can spoil what the server says."""

import json
import socket
import threading
from contextlib import suppress

from sdk_bridge.copilot.framing import read_message


class Tap:
    """`spoil` gets each message of the server and the request that it answers. It gives a message, bytes or None."""

    def __init__(self, server):
        self._server, self._listener = server, socket.create_server(("127.0.0.1", 0))
        self.address, self.token = f"127.0.0.1:{self._listener.getsockname()[1]}", server.token
        self.requests, self.connections, self.spoil = [], 0, lambda message, request: message

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    @property
    def methods(self):
        return {request.get("method") for request in self.requests}

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                self.connections += 1
                threading.Thread(target=self._relay, args=(client,), daemon=True).start()

    def _relay(self, client):
        asked = {}

        def note(message):
            self.requests.append(message)
            asked[message.get("id")] = message
            return message

        def answer(message):
            return self.spoil(message, {} if "method" in message else asked.get(message.get("id"), {}))

        with client, socket.create_connection(("127.0.0.1", self._server.port)) as server:
            threading.Thread(target=_copy, args=(server, client, answer), daemon=True).start()
            _copy(client, server, note)


def _copy(source, target, change):
    with suppress(OSError, ValueError), source.makefile("rb") as stream:
        while (message := read_message(stream)) is not None:
            if isinstance(changed := change(message), dict):
                body = json.dumps(changed).encode()
                changed = b"Content-Length: %d\r\n\r\n%s" % (len(body), body)
            target.sendall(changed or b"")
    for end in (source, target):
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
