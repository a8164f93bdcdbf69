"""A project that caches the ORM's queries in Redis, with django-cachalot."""

import pytest
from redis import Redis

from sdk_bridge.testing import call
from tests.support.waiting import eventually

pytestmark = [pytest.mark.programs, pytest.mark.full]


def test_a_handler_runs_once_however_often_its_wake_up_is_sent(host, postgres, celery, tmp_path):
    """One worker finds the call due and stalls at the cache, while another takes the lease."""
    site = host("with_cachalot", DATABASE_URL=postgres.new_database(), LAYOVER_TOOL_QUEUE="tools")
    cache_answers, handler_ends = tmp_path / "cache answers", tmp_path / "handler ends"
    site.worker("threads", 8, "--queues", "tools", STALL_UNTIL=str(cache_answers))
    site.worker()
    site.web()
    session = site.start(call("charge", value="a", until=str(handler_ends)), lambda request: request.results[0])
    eventually(lambda: site.starts("stall") or site.starts("charge"), what="the first wake-up")
    [charge] = site.turn(session)["calls"]

    def wake_again(queue):
        """Send a wake-up, and wait until its task has ended or a handler has started."""
        starts, sent = site.starts("charge"), celery.send_task("layover.run_tool", [charge["id"]], queue=queue).id
        eventually(lambda: sent in [task["id"] for task in site.starts("task")] or site.starts("charge") != starts)

    wake_again("celery")
    cache_answers.touch()
    for queue in ["tools", "celery"] * 3:
        wake_again(queue)
    handler_ends.touch()
    output = site.turn_when(session, "completed")["output"]
    for queue in ["tools", "celery"]:
        wake_again(queue)

    assert (len(site.starts("charge")), output) == (1, "<a>")


def test_turns_with_a_tool_an_approval_and_a_callback_complete(host, postgres, redis):
    site = host("with_cachalot", DATABASE_URL=postgres.new_database())
    site.worker()
    site.web()
    steps = call("charge", value="a"), call("refund", value="b"), call("build", value="c")

    def approval_of(session):
        return eventually(lambda: [each for each in site.turn(session)["calls"] if each["kind"] == "permission"])[0]

    for _ in range(2):  # the second meets what the first has left in the cache
        session = site.start(*steps, lambda request: " ".join(request.results))
        site.api.post(f"calls/{approval_of(session)['id']}/approve").raise_for_status()
        assert site.finish(site.job(session), "<c>").json()["verdict"] == "accepted"
        assert site.turn_when(session, "completed")["output"] == "<a> <b> <c>"

    assert [len(site.starts(tool)) for tool in ("charge", "refund", "build")] == [2, 2, 2]
    with Redis.from_url(redis.url) as cache:
        assert cache.keys(":1:*"), "cachalot has cached nothing."
