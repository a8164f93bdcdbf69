import ssl

import pytest
import trustme
from celery import current_app

from sessions_app.engine.pubsub.over_redis import _client
from tests.support.servers import Redis


class RedisWithTLS(Redis):
    def command(self):
        (ca := trustme.CA()).cert_pem.write_to_path(self.folder / "ca.pem")
        ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(self.folder / "own.pem")
        files = ["--tls-cert-file", "own.pem", "--tls-key-file", "own.pem", "--tls-auth-clients", "no"]
        return [*super().command(), "--port", "0", "--tls-port", str(self.port), *files]


@pytest.mark.programs
def test_a_broker_with_tls_is_reached_as_celery_reaches_it(monkeypatch):
    with RedisWithTLS() as redis:
        ca = str(redis.folder / "ca.pem")
        assert _client(f"rediss://127.0.0.1:{redis.port}?ssl_cert_reqs=CERT_REQUIRED&ssl_ca_certs={ca}").ping()

        monkeypatch.setitem(
            current_app.conf, "broker_use_ssl", {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_ca_certs": ca}
        )
        assert _client(redis.url).ping()
