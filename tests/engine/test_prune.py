import io
from datetime import timedelta

import pytest
from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from sdk_bridge.testing import call
from sessions_app.models import Call, Entry, FileContent, FolderNotice, FolderSnapshot, OutboundCallback, Session, Turn
from tests.support.rows import child_turn, ended_turn
from tests.support.snapshots import notice, snapshot

pytestmark = pytest.mark.both_databases


def test_prune_deletes_only_old_finished_sessions(layover, shop):
    old = [layover.run(shop.agent, call("look", value="a")) for _ in range(3)]
    parked, owing, continued = (layover.run(shop.agent, step) for step in (call("build"), "Owed.", "First."))
    OutboundCallback.objects.create(turn=owing, state="sending", dialects=[])
    long_ago = timezone.now() - timedelta(days=91)
    Session.objects.update(created_at=long_ago)
    Turn.objects.exclude(ended_at=None).update(ended_at=long_ago)
    layover.run(continued.session, "Second.")

    def prune(*flags):
        call_command("prune", *flags, stdout=(said := io.StringIO()))
        return said.getvalue()

    assert (prune("--dry-run").startswith("Would delete 3 sessions"), Session.objects.count()) == (True, 6)
    assert prune("--batch-size", "2").startswith("Deleted 3 sessions")
    assert set(Session.objects.all()) == {turn.session for turn in (parked, owing, continued)}
    assert (Call.objects.get().name, Entry.objects.filter(turn__in=[turn.pk for turn in old]).count()) == ("build", 0)


def test_prune_deletes_a_sessions_files_without_reading_them(db):
    long_ago = timezone.now() - timedelta(days=91)
    old, recent = ended_turn(ended_at=long_ago), ended_turn().session
    child = child_turn(old, "completed", ended_at=long_ago).session
    Session.objects.filter(pk=child.pk).update(created_at=long_ago)
    for session in (old.session, child, recent):
        snapshot(session, {"a": (None, b"the same in each")})
        notice(session, "undone")

    with CaptureQueriesContext(connection) as queries:
        call_command("prune", stdout=io.StringIO())

    for model in (FolderSnapshot, FileContent, FolderNotice):
        assert [row.session for row in model.objects.all()] == [recent]
        assert {each["sql"].split()[0] for each in queries if model._meta.db_table in each["sql"]} == {"DELETE"}
    assert recent.changed_files()[0].data == b"the same in each"
