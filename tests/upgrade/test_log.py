"""The migration that writes each stored session's log."""

import json
from importlib import import_module
from pathlib import Path

import pytest

from sessions_app.models import Session
from tests.support.database import empty
from tests.support.events import add_event

from . import database, release_1, release_2
from .readings import readings
from .test_migrations import migrate

pytestmark = [pytest.mark.usefixtures("transactional_db"), pytest.mark.both_databases, pytest.mark.full]

# As they were read from the table of events, at the migration 0054.
EXPECTED = json.loads(Path(__file__).with_name("readings.json").read_text())


@pytest.fixture(params=[1, 2])
def release(request, configure, monkeypatch):
    """The number of a release, whose rows are in that release's tables."""
    for name in ("MODEL_URL", "PEER_URL", "A2A_URL", "API_KEY", "API_TOKEN", "WATCHED_ADDRESS", "WATCHED_TOKEN"):
        monkeypatch.setenv(name, f"http://127.0.0.1:9/{name}")
    configure(AGENTS="tests.support.deployed_agents,tests.upgrade.agents")
    migrate(last := (release_1, release_2)[request.param - 1].LAST_MIGRATION)
    database.load(request.param, last)
    yield request.param
    empty()
    migrate()


def test_every_transcript_stream_sum_and_event_reads_as_it_did(release, api_as, django_user_model):
    migrate()

    assert readings(api_as(django_user_model.objects.create_superuser("reader"))) == EXPECTED[str(release)]


def test_a_run_that_is_cut_short_keeps_its_work_and_the_next_goes_on(
    release, api_as, django_user_model, monkeypatch, capsys
):
    def fill_twice(rows, sessions):
        fill(rows, sessions)
        if len(batches := [*filled, sessions]) == 3:
            raise KeyboardInterrupt
        filled[:] = batches

    module, filled = import_module("sessions_app.migrations.0059_fill_log"), []
    fill = module._fill
    monkeypatch.setattr("sessions_app.migrations._batches.REPORT_SECONDS", 0)
    monkeypatch.setattr(module, "BATCH", 2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(module, "_fill", fill_twice)
        migrate()
    assert f"sessions: 4 of {(count := Session.objects.values('pk').count())}" in capsys.readouterr().err

    migrate()

    assert f"sessions: {count - 4} of {count - 4}" in capsys.readouterr().err
    assert readings(api_as(django_user_model.objects.create_superuser("reader"))) == EXPECTED[str(release)]


def test_an_exporters_cursor_from_before_the_upgrade_leads_to_the_later_events(release, api_as, django_user_model):
    migrate()
    api, session = api_as(django_user_model.objects.create_superuser("reader")), Session.objects.first()
    path = f"/api/v1/sessions/{session.pk}/events"
    cursor = api.get(path).json()["results"][-1]["id"]

    add_event(session.turns.last(), "later", {})

    assert [event["type"] for event in api.get(path, {"cursor": cursor}).json()["results"]] == ["later"]
