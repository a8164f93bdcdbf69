import pytest
from django.db import IntegrityError, transaction

from sdk_bridge.testing import call
from sessions_app.engine.calls.settle import settle
from sessions_app.models import TerminalEvent
from tests.support.rows import parked_call
from tests.support.shop import deliver

pytestmark = pytest.mark.both_databases


def test_the_database_refuses_a_second_terminal_event(layover, shop):
    settled = layover.run(shop.agent, call("look", value="a")).calls.get()

    with pytest.raises(IntegrityError), transaction.atomic():
        TerminalEvent.objects.create(call_id=settled.id, source="operator", ok=False)


@pytest.mark.parametrize(("is_ok", "verdict"), [(False, "duplicate"), (True, "conflict")])
def test_a_polled_failure_may_come_again_in_other_words(db, is_ok, verdict):
    settle(job := parked_call(), TerminalEvent.Source.POLL, ok=False, output="As polled.")

    assert deliver(job, "As pushed.", ok=is_ok) == verdict
