import io
from datetime import timedelta

import pytest
from django.core.management import call_command
from django.utils import timezone

from sdk_bridge.testing import call
from sessions_app.models import Call, Event, OutboundCallback, Session, Turn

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
    assert (Call.objects.get().name, Event.objects.filter(turn__in=[turn.pk for turn in old]).count()) == ("build", 0)
