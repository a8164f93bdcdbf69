"""Promise 11."""

import json
import re

import pytest

from sdk_bridge.copilot.watch.link import NO_SUCH_SESSION
from sdk_bridge.testing import Slow, call
from sessions_app.origins.watched.models import WatchedSession
from tests.support.headless import Headless, Owner
from tests.support.waiting import eventually
from tests.support.watcher import Watcher, turn_of

pytestmark = [pytest.mark.programs, pytest.mark.no_runtime]

READS = {
    "connect",
    "ping",
    "session.list",
    "session.metadata.activity",
    "session.eventLog.read",
    "session.eventLog.tail",
    "sessions.readPersistedEvents",
}
IDS_AND_TIMES = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|call_\w+|\d{4}-\d\d-\d\dT[\d:.+Z]+|shellId: \d+")


def play(owner):
    """What the model and the owner see of one session. One call at a time, so that the order is fixed."""
    owner.model.requests.clear()
    owner.events.clear()
    session, owner.permit = owner.create(), True
    owner.run(session, call("look", value=1), call("guarded", value=2), Slow(1.5, "Both."), prompt="One.")
    owner.run(session, call("bash", command="touch a; echo made", description="-"), "Made.", prompt="Two.")
    owner.do(session.disconnect())
    session, owner.permit = owner.resume(session.session_id), False
    owner.run(session, call("guarded", value=3), "Refused.", prompt="Three.")
    requests = [IDS_AND_TIMES.sub("", json.dumps(request.body)) for request in owner.model.requests]
    # How often a shell reports on itself depends on the timing.
    types = [event.raw_type or event.type.value for event in owner.events]
    events = [
        each for each in types if each not in ("session.background_tasks_changed", "tool.execution_partial_result")
    ]
    return session, requests, sorted(events)


def test_the_model_and_the_owner_see_the_same(owner, tap, watch):
    _, *alone = play(owner)
    watch(address=tap.address)

    session, *watched = play(owner)

    assert turn_of(session, 3).output == "Refused."
    assert len(alone[0]) == 7 and len(alone[1]) > 50
    assert watched == alone
    assert tap.methods <= READS


def test_an_idle_session_is_asked_nothing(owner, tap, watch, configure):
    configure(LEASE_SECONDS=2)
    watch(address=tap.address)
    owner.run(session := owner.create(), "Done.")
    turn_of(session)

    def pings():
        return [request["method"] for request in tap.requests[-5:]] == ["ping"] * 5

    eventually(pings, 20)
    assert tap.requests[1]["params"] == {"sessionId": NO_SUCH_SESSION}


def test_a_session_is_unloaded_when_its_owner_goes_or_leaves_it_idle(layover):
    class Impatient(Headless):
        def command(self):
            return [*super().command(), "--session-idle-timeout", "2"]

    layover.model.strict = False
    with Impatient() as server, Watcher(server), Owner(server, layover.model) as owner:
        owner.run(idle := owner.create(), "Done.")
        owner.ask(parked := owner.create(), call("refund", value=1))
        turn_of(parked, state="parked")
        unloaded = WatchedSession.objects.filter(presence="unloaded")

        eventually(unloaded.filter(remote_id=idle.session_id).exists, 30)
        owner.drop()
        eventually(unloaded.filter(remote_id=parked.session_id).exists, 30)
