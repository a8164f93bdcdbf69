"""A filter holds the rows that its label names, and a date says which year it is in."""

from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from sdk_bridge.copilot.errors import PROTOCOL_REFUSED
from sessions_app.admin.cells import moment
from sessions_app.models import Peer, Runtime
from sessions_app.origins.watched.models import WatchedServer
from tests.support.console import listed

pytestmark = [pytest.mark.usefixtures("db"), pytest.mark.both_databases]


def test_each_remote_agent_is_under_the_outcome_that_its_row_shows(get, read):
    down = {"failure": "503", "failing_since": timezone.now(), "failed_at": timezone.now()}
    peers = {
        "well": {"protocol": 1},
        "picky": {"refusal": "401"},
        "never-answered": down,
        "went-down": {"protocol": 1, **down},
        "was-picky": {"refusal": "401", **down},
        "untried": {},
    }
    for name, fields in peers.items():
        Peer.objects.create(name=name, protocol_name="eve", **fields)

    def names(outcome):
        return {peer.name for peer in listed(get("peer/", outcome=outcome))}

    assert (names("negotiated"), names("refused")) == ({"well"}, {"picky"})
    assert names("unreachable") == {"never-answered", "went-down", "was-picky"}
    assert "It has not taken a task yet." in read("peer/", q="untried")


def test_each_runtime_is_under_the_outcome_that_its_row_shows(get):
    def runtime(name, **fields):
        return Runtime.objects.create(worker=name, **fields or {"negotiated_protocol": 3})

    def server(row, **fields):
        WatchedServer.objects.create(name=row.worker, runtime=row, **fields)

    now = timezone.now()
    runtime("started")
    runtime("too-new", refusal="Nine.", refusal_code=PROTOCOL_REFUSED)
    runtime("missing", refusal="No such file.", refusal_code="RuntimeGone:1")
    server(runtime("followed"), heard_at=now, lease_until=now + timedelta(minutes=5))
    server(runtime("left"), heard_at=now)
    server(runtime("lapsed"), heard_at=now, lease_until=now - timedelta(minutes=5))
    server(runtime("new", refusal="No worker has reached it yet."))
    server(runtime("went-down"), heard_at=now, last_error_code="down")
    server(runtime("never-up", refusal="No worker has reached it yet."), last_error_code="down")
    server(runtime("locked-out"), heard_at=now, last_error_code="token")
    expected = {
        "negotiated": {"started", "followed"},
        "refused": {"too-new", "locked-out"},
        "failed": {"missing"},
        "unreachable": {"went-down", "never-up"},
        "silent": {"left", "lapsed", "new"},
    }

    for outcome, names in expected.items():
        page = get("runtime/", outcome=outcome)
        assert {row.worker for row in listed(page)} == names
        assert outcome == "negotiated" or page.text.count(f'data-state="{outcome}"') == len(names)


def test_a_date_has_its_year_unless_that_is_this_one_in_the_readers_zone():
    year = timezone.now().astimezone(timezone.get_fixed_timezone(9 * 60)).year

    with timezone.override("Asia/Tokyo"):
        assert ">Mar 3, 09:00:00 JST<" in moment(datetime(year, 3, 3, tzinfo=UTC))
        assert f">Mar 3, {year - 1}, 09:00:00 JST<" in moment(datetime(year - 1, 3, 3, tzinfo=UTC))
        assert f">Jan 1, {year + 1}, 05:00:00 JST<" in moment(datetime(year, 12, 31, 20, tzinfo=UTC))
