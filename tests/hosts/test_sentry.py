"""The standalone site, with `sentry_sdk.init()` in its settings."""

from contextlib import ExitStack

import pytest

from sdk_bridge.testing import call
from tests.support.ag_ui import Reader, events_in
from tests.support.waiting import eventually

pytestmark = [pytest.mark.programs, pytest.mark.full]

STREAMS = 8  # as many as the web server has threads


def test_streams_send_their_events_and_stop_neither_healthz_nor_callbacks(host):
    site = host("with_sentry")
    site.serve()
    job = site.job(session := site.start(call("build", value="a"), "Built."))
    path = f"turns/{site.turn(session)['id']}/stream"

    with ExitStack() as stack:
        sources = [events_in(stack.enter_context(site.api.stream("GET", path))) for _ in range(STREAMS)]
        readers = [Reader().read(source, lambda reader: reader.said) for source in sources]

        assert site.http.get("/healthz").status_code == 200
        assert site.finish(job, "built").status_code == 202
        endings = [reader.read(source).said[-1] for reader, source in zip(readers, sources, strict=True)]

    assert endings == [("assistant", "Built.")] * STREAMS
    sent = site.folder / "sentry"
    eventually(lambda: sent.exists() and path.encode() in sent.read_bytes(), what="Sentry's trace of a stream")
