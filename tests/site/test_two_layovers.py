import time

import pytest

from sdk_bridge.testing import Slow, call
from tests.support.deployment import kill
from tests.support.waiting import eventually

pytestmark = pytest.mark.programs

OUTAGE_SECONDS = 60


@pytest.mark.timeout(400)
@pytest.mark.long
def test_a_result_survives_a_killed_callee_and_a_caller_that_is_down_for_a_minute(deploy, model):
    callee = deploy("callee")
    caller = deploy("caller", PEER_URL=callee.url)
    callee_server, caller_server = callee.serve(), caller.serve()
    answers = [Slow(300, "Lost."), "<far>"]
    question = model.script(call("charge", value="a"), lambda request: answers.pop(0))
    session = caller.start(call("ask", message=question), "Heard.")
    eventually(lambda: len(answers) == 1)

    kill(caller_server)
    kill(callee_server)
    back_at = time.monotonic() + OUTAGE_SECONDS
    callee.serve()
    state = "from sessions_app.models import *; c = OutboundCallback.objects.get(); print(c.state, c.tries.count() > 2)"
    time.sleep(max(0, back_at - time.monotonic()))  # the outage is the fault
    assert callee.manage("shell", "-v0", "-c", state) == "sending True\n"
    caller.serve()

    assert caller.turn_when(session, "completed")["output"] == "Heard."
    assert [request.results for request in model.requests if "ask" in request.tools] == [[], ["<far>"]]
    assert len(callee.starts()) == 1
    eventually(lambda: callee.manage("shell", "-v0", "-c", state) == "delivered True\n", 150, pause=5)
