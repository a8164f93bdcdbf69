from io import StringIO

import pytest

from sessions_app.management import diagnosis
from sessions_app.management.agent_trial import DiagnosisFailed
from sessions_app.management.commands import doctor
from sessions_app.models import Worker
from tests.support.waiting import eventually


def test_a_full_worker_is_told_from_one_that_reads_another_queue(db, configure, monkeypatch):
    configure(SWEEP_SECONDS=0.01)
    monkeypatch.setattr(diagnosis, "_is_broker_in_process", lambda: False)
    monkeypatch.setattr(diagnosis.Publisher, "send", lambda *_: True)
    Worker.objects.create(name="one", threads=8, busy=8, is_full=True)

    assert "at capacity, so work waits: one has 8 of 8 threads busy" in diagnosis._worker()

    Worker.objects.update(is_full=False)
    with pytest.raises(DiagnosisFailed, match="none took"):
        diagnosis._worker()


def test_a_slow_check_says_what_it_waits_for(monkeypatch):
    monkeypatch.setattr(doctor, "SLOW_SECONDS", 0.01)
    command = doctor.Command(stderr=(said := StringIO()))

    assert "agent shop: waiting" in command.with_word_if_slow("agent shop", lambda: eventually(said.getvalue))
