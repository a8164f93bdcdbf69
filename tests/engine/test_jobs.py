"""What each outcome does to a job in the table `Job`."""

import pytest
from django.db.models.functions import Now

from sessions_app.engine.jobs.host import Host
from sessions_app.engine.jobs.outcomes import Done, Fail, JobError, Snooze
from sessions_app.engine.jobs.queue import QueuedJob
from sessions_app.models import Job
from sessions_app.models.work import in_seconds
from tests.support.rows import ended_turn

pytestmark = [pytest.mark.usefixtures("db"), pytest.mark.both_databases]


class Scripted(QueuedJob):
    task = "layover.scripted"

    def __init__(self, *outcomes):
        super().__init__(Host("test"))
        self.outcomes, self.runs = outcomes, []

    def work(self, job):
        self.runs.append(job.name)
        if isinstance(outcome := self.outcomes[min(len(self.runs), len(self.outcomes)) - 1], Exception):
            raise outcome
        return outcome

    def run_what_is_due(self):
        Job.objects.exclude(due_at=None).update(due_at=in_seconds(-1))
        for key in list(Job.objects.values_list("pk", flat=True)):
            self.receive(str(key))


@pytest.fixture(autouse=True)
def job(db, configure):
    configure(MAX_ATTEMPTS=3)
    Scripted.add(ended_turn(), name="first", serial_key="key")
    return Job.objects.get()


def test_a_snooze_uses_up_no_attempt():
    jobs = Scripted(*[Snooze(60)] * 5, Done())

    for _ in range(5):
        jobs.run_what_is_due()
    assert Job.objects.filter(due_at__gt=Now()).values_list("attempts", "snoozes").get() == (0, 5)
    jobs.run_what_is_due()

    assert not Job.objects.exists()


def test_an_error_is_retried_with_its_code_until_no_attempt_is_left(caplog):
    jobs = Scripted(ValueError("No."))

    jobs.run_what_is_due()
    assert Job.objects.get().last_error_code.startswith("ValueError")
    for _ in range(5):
        jobs.run_what_is_due()

    assert (len(jobs.runs), Job.objects.count()) == (3, 0)
    assert "Gave up after 3 attempts" in caplog.text


def test_a_job_that_keeps_killing_its_worker_is_given_up(caplog):
    Job.objects.update(attempts=3, due_at=None, lease_until=in_seconds(-1))

    (jobs := Scripted(Done())).run_what_is_due()

    assert (jobs.runs, Job.objects.count()) == ([], 0)
    assert "Its worker died or froze." in caplog.text


def test_a_job_waits_for_the_one_before_it_with_the_same_key_even_if_that_fails(job):
    Scripted.add(job.turn, name="second", serial_key="key")
    Scripted.add(job.turn, name="other")
    jobs = Scripted(Snooze(60), Done(), Fail(JobError("refused", "No.")), Done())

    for _ in range(3):
        jobs.run_what_is_due()

    assert jobs.runs == ["first", "other", "first", "second"]
