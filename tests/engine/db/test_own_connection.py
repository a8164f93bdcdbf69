import threading

import pytest
from django.db import OperationalError, connections

from sessions_app.engine.jobs.stop_signal import StopSignal
from sessions_app.engine.worker.heartbeat import Heartbeat
from sessions_app.engine.worker.sweeper import Sweeper
from sessions_app.models import Worker
from tests.support.waiting import eventually

pytestmark = [pytest.mark.postgres, pytest.mark.usefixtures("transactional_db")]


def test_a_sweeper_outlives_a_database_that_takes_no_connection(configure, monkeypatch):
    def connect(self, parameters):
        if refusals:
            raise refusals.pop()
        return really_connect(self, parameters)

    configure(SWEEP_SECONDS=0.01)
    assert not Worker.objects.exists()  # which connects this thread first
    database = type(connections["default"])
    really_connect, refusals = database.get_new_connection, [OperationalError("Connection refused")] * 5
    monkeypatch.setattr(database, "get_new_connection", connect)
    stopping = StopSignal()
    sweeper = threading.Thread(target=Sweeper(stopping, Heartbeat(lambda: "ours")).run)

    sweeper.start()
    try:
        eventually(lambda: Worker.objects.exists() or not sweeper.is_alive())
        assert (sweeper.is_alive(), refusals) == (True, [])
    finally:
        stopping.set()
        sweeper.join()
