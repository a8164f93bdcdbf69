import re
from datetime import timedelta
from html import unescape

import pytest
from django.utils import timezone

from sdk_bridge.copilot.errors import PROTOCOL_REFUSED
from sdk_bridge.testing import Fail, call
from sessions_app import engine
from sessions_app.agents import RemoteAgent
from sessions_app.engine.wake import ADVANCE
from sessions_app.models import Delivery, HungHandler, Peer, Runtime, Session, Turn, Worker
from tests.support import clis
from tests.support.console import listed
from tests.support.network import free_port
from tests.support.rows import ended_turn, outbound, parked_call, remote_call, worker
from tests.support.scenes import one_of_everything
from tests.support.shop import agent_with, post, skip_back_off

pytestmark = [pytest.mark.usefixtures("db"), pytest.mark.both_databases]

COUNTS = [
    r'href="(?P<url>[^"]+)"><b>(?P<count>\d+)</b> (?P<name>[^<]+)',
    r'href="(?P<url>[^"]+)">(?P<name>[^<]+)</a></b><br>(?P<count>\d+) ',
    r'class="lay-key"[^>]*><a href="(?P<url>[^"]+)">(?P<count>\d+) (?P<name>\w+)',
]


def ago(**span):
    return timezone.now() - timedelta(**span)


def session_with(state, **fields):
    return Turn.objects.create(
        session=Session.objects.create(**{"agent": "shop"} | fields), number=1, state=state, prompt="Go."
    )


@pytest.fixture
def counts(admin_client, get):
    """Each count on the Overview by its name, once it has been followed to a list of as many rows."""

    def counts():
        found = [each for pattern in COUNTS for each in re.finditer(pattern, get("").text)]
        for each in found:
            assert len(listed(admin_client.get(unescape(each["url"])))) == int(each["count"]), each["name"]
        return [(" ".join(each["name"].split()), int(each["count"])) for each in found]

    return counts


def test_each_count_opens_exactly_the_rows_that_it_counted(counts, configure):
    configure(TOOL_QUEUE="tools")
    Worker.objects.create(name="ours", tasks=[ADVANCE], agents={"shop": {}})
    for _ in range(2):
        session_with("queued", agent="gone", due_at=ago(seconds=9))
        session_with("running", outage_since=ago(minutes=4), outage_provider="llm.example", last_error="503")
        session_with("running", due_at=ago(seconds=-60), last_error="The runtime died.")
    for hours, state in [
        (1, "completed"),
        (23.99, "completed"),
        (24.01, "completed"),
        (2, "cancelled"),
        (25, "failed"),
    ]:
        ended_turn(state, ago(hours=hours))
    twice = ended_turn("failed", ago(hours=3))  # two failures of one session, which has since completed a turn
    for number, state in [(2, "failed"), (3, "completed")]:
        Turn.objects.create(session=twice.session, number=number, state=state, prompt="Go.", ended_at=ago(hours=2))
    for error in ("No key.", "No key.", "Too long."):
        Turn.objects.filter(pk=ended_turn("failed").pk).update(error=error, error_code=error)
    parked_call("tool", due_at=ago(seconds=9))
    for _ in range(7):
        job = parked_call("tool", state="unknown")
        parked_call("permission", turn=job.turn, deadline=ago(minutes=-30))
        outbound(ended_turn("cancelled"), attempts=5)
        Delivery.objects.bulk_create(Delivery(call=job, verdict=verdict) for verdict in Delivery.Verdict.values)
    Delivery.objects.create(call=job, verdict="rejected", received_at=ago(hours=25))
    HungHandler.objects.create(call=job, worker="ours", lease_until=ago(minutes=-1))
    refused = {"worker": "ours", "reported_protocol": 9, "refusal": "Nine.", "refusal_code": PROTOCOL_REFUSED}
    session_with("queued", refused_runtime=Runtime.objects.create(**refused))
    long_ago = Runtime.objects.create(**refused, started_at=ago(days=30))
    Session.objects.filter(pk=twice.session_id).update(refused_runtime=long_ago)
    remote_call(peer=Peer.objects.create(name="down", failure="503", failing_since=ago(minutes=3), failed_at=ago()))
    remote_call(peer=Peer.objects.create(name="picky", refusal="401"))

    assert (
        counts()
        == counts()
        == [  # the second time, the charts come from the cache
            *[("queued", 3), ("running", 4), ("parked", 10), ("failed in 24 h", 5)],
            *[("waiting approvals", 7), ("open questions", 0), ("unknown outcomes", 7), ("rejected in 24 h", 7)],
            *[
                ("And 2 more", 7),
                ("No worker", 1),
                ("Not declared", 2),
                ("Waiting for a provider", 2),
                ("Handler hangs", 1),
            ],
            *[
                ("Runtime refused", 1),
                ("Remote agent unreachable", 1),
                ("Remote agent refused", 1),
                ("Attempts fail", 2),
            ],
            *[("Turns failed", 1), ("Turns failed", 2), *[("And 2 more", 7)] * 3],
            *[
                ("completed", 3),
                ("cancelled", 8),
                ("failed", 5),
                *((verdict, 7) for verdict in Delivery.Verdict.values),
            ],
        ]
    )


@pytest.mark.no_runtime
def test_after_a_retry_the_chart_agrees_with_the_tile(layover, counts, get):
    first, _ = (ended_turn("failed", ago(hours=5)) for _ in range(2))
    assert "5 h ago: 2 failed" in get("").text

    engine.retry_turn(first)

    assert {("failed in 24 h", 1), ("failed", 1)} <= set(counts())
    assert "5 h ago: 1 failed" in get("").text


def test_concerns_come_worst_first(read):
    one_of_everything()

    assert re.search(
        "Outcome unknown.*Runtime refused.*Near its deadline.*Outbound callback failing.*Conflict", read("")
    )
    assert "mean 40 ms" in read("")


def test_more_causes_than_fit_are_said_to_be_more(counts):
    for number in range(12):
        Turn.objects.filter(pk=ended_turn("failed").pk).update(error="It failed.", error_code=f"cause:{number}")

    assert [each for each in counts() if each[0][0].isupper()] == [*[("Turns failed", 1)] * 10, ("And more causes", 12)]


@pytest.mark.no_runtime
def test_rejections_that_were_only_counted_are_shown(layover, client, read):
    job = parked_call()
    for _ in range(28):
        post(client, job, status="working")

    assert "25 rejected in 24 h and 3 more, only counted" in read("")
    assert "And 3 more, which were only counted." in read("rejectedevent/")


@pytest.mark.parametrize(
    ("kind", "minutes_old", "minutes_left", "is_near"),
    [("permission", 0, 10, True), ("permission", 9999, 70, False), ("tool", 5, 55, False), ("tool", 50, 10, True)],
)
def test_a_call_is_near_its_deadline_sooner_if_it_waits_for_a_person(read, kind, minutes_old, minutes_left, is_near):
    parked_call(kind, created_at=ago(minutes=minutes_old), deadline=ago(minutes=-minutes_left))

    assert ("Near its deadline" in read("")) == is_near


def test_with_no_worker_alive_due_work_is_a_concern_at_once(read):
    session_with("queued", due_at=ago(seconds=5))

    assert "No worker 1 session held up. No worker is alive." in read("")


def test_a_tool_queue_with_no_worker_is_named_with_its_sessions(read, counts, configure):
    configure(TOOL_QUEUE="tools")
    Worker.objects.create(name="ours", tasks=[ADVANCE], agents={"shop": {}})
    parked_call("tool", due_at=ago(seconds=5))

    assert ("No live worker reads the queue tools." in read(""), ("No worker", 1) in counts()) == (True, True)


def test_a_worker_that_is_alive_but_takes_nothing_is_noticed(read, counts):
    worker("deaf", took_work_at=ago(minutes=9))
    session_with("queued", due_at=ago(minutes=5))

    assert "The oldest due work has waited 5 min. No worker has taken any for 9 min. With 1 worker alive" in read("")
    assert ("Work is not taken", 1) in counts()


def test_work_that_waits_for_a_full_worker_is_said_to_queue(read, counts):
    worker("busy", threads=256, busy=256, is_full=True)
    worker("gone", threads=8, busy=8, is_full=True, stopped=True)
    session_with("queued", due_at=ago(seconds=5))

    assert "Full workers: 1 of 1. All their threads are busy" in read("")
    assert ("256 of 256, full" in read(""), "8 of 8" in read(""), ("At capacity", 1) in counts()) == (True, False, True)


def test_turns_that_fail_for_one_cause_are_one_concern(layover, shop, read, counts):
    for _ in range(3):
        layover.run(shop.agent, Fail(401))

    assert (read("").count("Turns failed"), ("Turns failed", 3) in counts()) == (1, True)
    assert re.search("3 turns of shop failed, the last .* ago: .*401", read(""))


def test_a_remote_agent_that_cannot_be_reached_gets_a_row_and_a_concern(layover, read, counts, get):
    url = f"http://127.0.0.1:{free_port()}"
    agent = agent_with(RemoteAgent("scout", description="-", url=url))
    turn = layover.run(agent, call("scout", message="Hi."))

    assert re.search(f"scout {url} none unreachable For .* last at .*onnect.* never", read("peer/"))
    assert ("Remote agent unreachable", 1) in counts()
    assert listed(get("session/", peer=Peer.objects.get().pk)) == [turn.session]


def test_a_remote_agent_that_was_up_is_a_concern_while_it_is_down(layover, peer, read, counts):
    agent = agent_with(RemoteAgent("scout", description="-", url=peer.url))
    layover.run(agent, call("scout", message="Hi."))
    working, peer.answer = peer.answer, lambda request: (503, {})
    layover.run(agent, call("scout", message="Again."))

    assert re.search("scout .* unreachable For .* last at .*503", read("peer/"))
    assert re.search("called scout, which has been failing for .*503", read(""))
    assert ("Remote agent unreachable", 2) in counts()

    peer.answer = working
    skip_back_off(layover)
    layover.work()
    assert ("unreachable" in read("peer/"), "Nothing needs attention." in read("")) == (False, True)


def test_a_remote_agent_is_well_again_once_it_answers_the_end_of_a_session(layover, peer, client, read):
    turn = layover.run(agent_with(RemoteAgent("scout", description="-", url=peer.url)), call("scout", message="Hi."))
    working, peer.answer = peer.answer, lambda request: (503, {})
    post(client, turn.calls.get(), output="Found.")
    layover.work()
    assert "Remote agent unreachable" in read("")

    peer.answer = working
    skip_back_off(layover)
    layover.work()

    assert "Nothing needs attention." in read("")


def test_a_cli_that_does_not_start_is_one_row_and_one_concern_until_it_does(layover, shop, switch_cli, read, counts):
    switch_cli("/bin/false")
    turns = [layover.run(shop.agent, "Done.") for _ in range(2)]
    skip_back_off(layover)

    assert [each for each in counts() if each[0][0].isupper()] == [("Runtime does not start", 2)]
    assert Runtime.objects.exclude(refusal="").get().refusal in read("runtime/")

    switch_cli(clis.cli())
    skip_back_off(layover)
    assert [layover.resume(turn).state for turn in turns] == ["completed"] * 2
    assert "Nothing needs attention." in read("")


def test_a_refused_runtime_leads_to_the_sessions_that_it_failed(layover, shop, tamper, counts):
    tamper("protocol", 9)
    for _ in range(2):
        layover.run(shop.agent, "Never.")

    assert [each for each in counts() if each[0][0].isupper()] == [("Runtime refused", 2)]
