"""Upgrading a site that is at work, from release 1 to this code, in the order that docs/deploying.md gives."""

import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from sdk_bridge.testing import Slow, call
from tests.support.deployment import LAYOVER, ROOT, Deployment, envelope, released_code
from tests.support.network import free_port, is_listening
from tests.support.waiting import eventually

pytestmark = [pytest.mark.programs, pytest.mark.timeout(400)]

JOBS = 24


class Senders:
    """They post each job's result once and then again and again, to the web process that a proxy would pick."""

    def __init__(self, site):
        self.site, self.address, self.answers = site, site.url, Counter()
        self.finished, self.is_over = [], threading.Event()

    def finish_jobs(self, count):
        """Meanwhile the repeats go on."""
        for job in self.site.starts("build")[len(self.finished) :][:count]:
            self._post(job)
            self.finished.append(job)

    def repeat(self):
        for number in itertools.count():
            if self.is_over.wait(0.01):
                return
            self._post(self.finished[number % len(self.finished)])

    def _post(self, job):
        body = envelope(job["call"], output=f"<{job['value']}>")
        answer = self.site.http.post(job["url"].replace(self.site.url, self.address), json=body)
        self.answers[answer.status_code, answer.json().get("verdict")] += 1


@pytest.mark.long
def test_no_turn_fails_and_no_callback_is_refused(tmp_path, model, postgres, redis):
    settings = {"DATABASE_URL": postgres.new_database(), "REDIS_URL": redis.url, "LAYOVER_SWEEP_SECONDS": 0.3}
    model.strict = False  # release 1's requests have keys that a strict model refuses
    with (
        Deployment(tmp_path / "site", model, code=released_code(tmp_path / "release"), **settings) as site,
        ThreadPoolExecutor() as threads,
    ):
        site.serve("--no-worker")
        old_workers = [site.worker(), site.worker()]
        scripts = [[call("build", value=f"job {n}"), call("charge", value=f"after {n}")] for n in range(JOBS)]
        sessions = [site.start(*steps) for steps in scripts]
        eventually(lambda: len(site.starts("build")) == JOBS)
        approvals = [site.start(each) for each in (call("refund", value="approved"), site.command_call("command"))]
        for session in approvals:
            site.call_when(session, "pending")
        sessions += [*approvals, site.start(Slow(5, "Slowly.")), site.start(call("charge", value="slow", seconds=3))]
        eventually(lambda: any(start["value"] == "slow" for start in site.starts()))
        senders = Senders(site)
        senders.finish_jobs(4)
        repeats = [threads.submit(senders.repeat) for _ in range(2)]

        try:
            for worker in old_workers:
                worker.terminate()
            senders.finish_jobs(4)
            assert [worker.wait(60) for worker in old_workers] == [0, 0]

            site.environment["PYTHONPATH"], site.command = str(ROOT), LAYOVER
            migrating = threads.submit(site.manage, "migrate")
            senders.finish_jobs(4)
            assert "Applying sessions_app.0002" in migrating.result()

            senders.finish_jobs(4)  # the old web process, on the new schema
            for session in approvals:
                site.approve_next(session)
            sessions.append(site.start(call("look", value="started by the old web process")))

            site.spawn(*site.command, "serve", "--no-worker", "--port", str(port := free_port()))
            eventually(lambda: is_listening(port) and httpx.get(f"http://127.0.0.1:{port}/healthz").is_success)
            senders.address = f"http://127.0.0.1:{port}"
            senders.finish_jobs(4)

            site.worker(), site.worker()
            senders.finish_jobs(4)
            for session in sessions:
                site.turn_when(session, "completed")
        finally:
            senders.is_over.set()

        assert [each.result() for each in repeats] == [None] * 2
        assert senders.answers.keys() == {(202, "accepted"), (202, "duplicate")}, site.log
        assert senders.answers[202, "accepted"] == JOBS
        assert set(Counter(start["value"] for start in site.starts()).values()) == {1}
        last_results = {tuple(request.results) for request in model.requests}
        assert last_results >= {(f"<job {n}>", f"<after {n}>") for n in range(JOBS)}
