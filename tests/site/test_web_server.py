"""How `serve` treats connections."""

import signal
import socket
from contextlib import closing

import httpx
import psutil
import pytest

from sdk_bridge.testing import call
from sessions_app.site import web
from tests.support.ag_ui import Reader, events_in
from tests.support.rows import parked_call


@pytest.fixture
def address(transactional_db, monkeypatch, settings):
    settings.ALLOWED_HOSTS = ["127.0.0.1"]
    monkeypatch.setattr(web, "IDLE_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as listening:
        (server := web.WebServer(listening)).start()
        yield listening.getsockname()
        server.stop()


@pytest.mark.parametrize("chunked", [False, True])
def test_a_request_that_offers_an_upgrade_keeps_its_body(address, chunked):
    job, body = parked_call(), b'{"built": "yes"}'
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    url = f"http://127.0.0.1:{address[1]}/eve/v1/callback/{job.token}/result"

    response = httpx.post(url, content=iter([body]) if chunked else body, headers=offer, trust_env=False)

    assert (response.status_code, job.terminal_event.output) == (202, {"built": "yes"})


@pytest.mark.parametrize("sent", [b"", b"GET /healthz HTTP/1.1\r\nHo"])
def test_a_connection_with_no_whole_request_is_closed(address, sent):
    with closing(socket.create_connection(address, 20)) as connection:
        connection.sendall(sent)

        assert connection.recv(1) == b""


def test_a_body_does_not_wait_until_the_client_has_acknowledged_the_headers(address, monkeypatch):
    monkeypatch.setattr(web, "IDLE_SECONDS", 60)
    with closing(socket.create_connection(address, 20)) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
        connection.recv(1)
        [accepted] = [each for each in psutil.Process().net_connections() if each.raddr == connection.getsockname()]

        with socket.fromfd(accepted.fd, accepted.family, accepted.type) as servers_end:
            assert servers_end.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


@pytest.mark.programs
@pytest.mark.parametrize("flags", [[], ["--no-worker"]])
def test_one_signal_stops_it_with_a_stream_open(deploy, flags):
    site = deploy()
    server = site.serve(*flags)
    turn = site.turn(site.start(call("refund", value="a")))

    with site.api.stream("GET", f"turns/{turn['id']}/stream") as response:
        Reader().read(source := events_in(response), lambda reader: reader.said if flags else reader.waiting)
        server.send_signal(signal.SIGTERM)

        assert (server.wait(20), "Traceback" in site.log) == (0, False)
        with pytest.raises(httpx.RemoteProtocolError):
            list(source)
