"""HTTP servers inside the test's own process."""

import io
import json
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from django.core.wsgi import get_wsgi_application


class QuietHandler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@contextmanager
def running(server):
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    server.url = f"http://127.0.0.1:{server.server_port}"
    with server:
        try:
            yield server
        finally:  # or its thread would go on polling that descriptor's number, and keep the next socket with it open
            server.shutdown()


class HangingUpServer(ThreadedWSGIServer):
    """A peer's keep-alive connection would go on serving after the shutdown, and into the next test."""

    def process_request(self, request, client_address):
        self.connections.append(request)
        super().process_request(request, client_address)

    def server_activate(self):
        self.connections = []
        super().server_activate()

    def server_close(self):
        for each in self.connections:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        super().server_close()


def this_layover(port=0):
    """Serves the test's own database. A request whose body `turns_away` picks gets a 502."""
    server, django = HangingUpServer(("127.0.0.1", port), WSGIRequestHandler), get_wsgi_application()
    server.turns_away, server.turned_away = lambda body: False, []

    def application(environ, start_response):
        body = environ["wsgi.input"].read()
        if not server.turns_away(text := body.decode(errors="replace")):
            return django({**environ, "wsgi.input": io.BytesIO(body)}, start_response)
        server.turned_away.append(text)
        start_response("502 Bad Gateway", [("Content-Length", "0")])
        return []

    server.set_app(application)
    return running(server)


def fake_peer(keep_alive=False):
    """For answers that no real peer can be made to give. `answer` maps a request to a status and a body."""

    class Handler(QuietHandler):
        protocol_version = "HTTP/1.1" if keep_alive else "HTTP/1.0"

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
            server.requests.append(request := SimpleNamespace(path=self.path, headers=self.headers, body=body))
            status, reply = server.answer(request)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            for name, value in server.headers.items():
                self.send_header(name, value)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(content := json.dumps(reply).encode())))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.headers = {}
    server.requests, server.answer = [], lambda request: (202, {"ok": True, "sessionId": "far"})
    return running(server)
