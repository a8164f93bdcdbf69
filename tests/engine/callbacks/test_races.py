import pytest

from sdk_bridge.remote import Outcome
from sessions_app.engine.callbacks import deliveries, webhooks
from sessions_app.engine.calls.kind import Received, ReceivedResult
from sessions_app.engine.calls.progress import record_progress
from sessions_app.models import Delivery, Hook, UnknownTokenCount
from tests.support.races import race
from tests.support.rows import parked_call
from tests.support.shop import deliver

pytestmark = [pytest.mark.postgres, pytest.mark.no_runtime, pytest.mark.usefixtures("layover")]


def test_two_rejections_at_the_cap_store_one_and_count_the_other():
    def reject():
        deliveries.reject(job, Received("{"), "Invalid JSON body.")

    job = parked_call()
    for _ in range(deliveries.ROWS_PER_VERDICT - 1):
        reject()

    race(reject, reject)

    assert (Delivery.objects.count(), Delivery.objects.last().unrecorded) == (deliveries.ROWS_PER_VERDICT, 1)


def test_a_days_first_two_unknown_tokens_both_count():
    race(lambda: deliveries.call_for("one"), lambda: deliveries.call_for("other"))

    assert UnknownTokenCount.objects.get().count == 2


def test_progress_for_a_call_that_is_ending_is_dropped():
    job = parked_call()

    race(lambda: deliver(job, "built"), lambda: record_progress(job, "working", "", "Step 3"))

    assert job.notifications.count() == 0


def test_two_bodies_that_are_held_at_once_each_get_a_hook():
    def post():
        return webhooks.deliver_if_result(job, ReceivedResult(Received("{}"), Outcome(True, {})))

    job = parked_call(tool_has_is_result=True)

    assert list(race(post, post)) == ["held", "held"]
    assert Hook.objects.count() == 2
