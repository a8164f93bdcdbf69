import pytest
from django.test import Client

from sessions_app import engine
from sessions_app.admin.actions import ACTIONS
from sessions_app.engine.sessions import cancel_turn
from sessions_app.models import Session
from tests.support.races import race
from tests.support.rows import fresh, parked_call

pytestmark = [pytest.mark.postgres, pytest.mark.no_runtime]


def test_two_clicks_at_the_same_moment_extend_once(layover, admin_user):
    job, clients = parked_call(), [Client(), Client()]
    for client in clients:
        client.force_login(admin_user)

    def click():
        clients.pop().post(ACTIONS["extend"].url([job], "/"), {"by": 24})

    race(click, click, before="only an open call is extended")

    assert (fresh(job).deadline - job.deadline).days == 1


def test_a_turn_that_is_cancelled_twice_at_once_ends_once(layover):
    turn = parked_call().turn

    results = race(lambda: engine.cancel(turn.session_id), lambda: cancel_turn(turn))

    assert (results[1], Session.objects.due().exists()) == (engine.Conflict, False)
