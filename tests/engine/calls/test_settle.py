import pytest
from django.db import IntegrityError, transaction

from sdk_bridge.testing import call
from sessions_app.models import TerminalEvent

pytestmark = pytest.mark.both_databases


def test_the_database_refuses_a_second_terminal_event(layover, shop):
    settled = layover.run(shop.agent, call("look", value="a")).calls.get()

    with pytest.raises(IntegrityError), transaction.atomic():
        TerminalEvent.objects.create(call_id=settled.id, source="operator", ok=False)
