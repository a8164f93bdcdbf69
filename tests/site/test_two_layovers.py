import sqlite3
from contextlib import closing

import pytest

from sdk_bridge.testing import Slow, call
from tests.support.deployment import kill
from tests.support.waiting import eventually

pytestmark = pytest.mark.programs

SENDING = "SELECT state, (SELECT count(*) FROM sessions_app_outboundattempt) FROM sessions_app_outboundcallback"
TEN_MINUTES_PASS = """
    UPDATE sessions_app_outboundcallback
    SET due_at = datetime(due_at, '-10 minutes'), give_up_at = datetime(give_up_at, '-10 minutes'), woken_at = NULL
    WHERE due_at IS NOT NULL
"""


@pytest.mark.full
def test_a_result_survives_a_killed_callee_and_a_caller_that_is_down_for_an_hour(deploy, model):
    def after_ten_minutes():
        with closing(sqlite3.connect(callee.folder / "home/layover.sqlite3", timeout=30)) as database, database:
            database.execute(TEN_MINUTES_PASS)
            return database.execute(SENDING).fetchone()

    callee = deploy("callee")
    caller = deploy("caller", PEER_URL=callee.url)
    callee_server, caller_server = callee.serve(), caller.serve()
    answers = [Slow(300, "Lost."), "<far>"]
    question = model.script(call("charge", value="a"), lambda request: answers.pop(0))
    session = caller.start(call("ask", message=question), "Heard.")
    eventually(lambda: len(answers) == 1)

    kill(caller_server)
    kill(callee_server)
    callee.serve()
    eventually(lambda: after_ten_minutes()[1] > 6, what="an hour of tries", pause=0.3)
    assert after_ten_minutes()[0] == "sending"
    caller.serve()

    assert caller.turn_when(session, "completed")["output"] == "Heard."
    assert [request.results for request in model.requests if "ask" in request.tools] == [[], ["<far>"]]
    assert len(callee.starts()) == 1
    eventually(lambda: after_ten_minutes()[0] == "delivered", pause=0.3)
