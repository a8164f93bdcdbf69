import pytest
from django.utils import timezone

from sdk_bridge.copilot.watch.events import permission_request
from sessions_app.origins.watched.calls import WatchedCalls
from sessions_app.origins.watched.models import WatchedServer
from tests.support.rows import parked_call


@pytest.mark.usefixtures("db")
def test_a_permission_that_comes_before_its_tools_start_has_the_tools_name():
    turn, request = parked_call().turn, {"kind": "custom-tool", "toolCallId": "new", "toolName": "guarded"}

    WatchedCalls(turn, WatchedServer()).ask_permission(permission_request("1", request), timezone.now())

    assert turn.calls.last().name == "guarded"
