"""Layover's rows behave as any Django model's do."""

import pytest
from django.apps import apps

from sdk_bridge.testing import call
from sessions_app.models import Turn
from tests.support.shop import post

pytestmark = pytest.mark.both_databases


def test_a_value_that_is_absent_is_null(layover, shop):
    done, parked = layover.run(shop.agent, "null"), layover.run(shop.agent, call("build"))

    assert [list(Turn.objects.filter(output__isnull=is_null)) for is_null in (True, False)] == [[parked], [done]]
    assert list(Turn.objects.filter(output=None)) == [parked]


def test_every_stored_row_is_valid_and_validating_it_changes_nothing(layover, shop, client):
    turn = layover.run(shop.agent, [call("look", value="a"), call("build")], '"quoted"', prompt="12")
    post(client, turn.calls.get(name="build"), output="built")
    layover.resume(turn)

    for model in apps.get_app_config("sessions_app").get_models():
        for row in model._base_manager.all():
            before = {field.attname: getattr(row, field.attname) for field in model._meta.concrete_fields}
            row.full_clean()
            assert before == {name: getattr(row, name) for name in before}
