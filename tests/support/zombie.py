"""Workers that die or freeze at the worst moment."""

import threading
from contextlib import nullcontext
from unittest.mock import patch

from django.db import connection

from sessions_app.engine.worker import Worker
from sessions_app.models import Call, Session
from sessions_app.origins.copilot.origin import Runtimes
from sessions_app.origins.copilot.run import Advance

from .rows import lease_on
from .shop import past


def die_in_handler(call):
    """Leave the call as a worker does that is killed in its handler."""
    started = Call.objects.due().filter(pk=call.id).exists() and lease_on(call, state="running", started_at=past())
    Call.objects.filter(pk=call.pk, state="running").update(lease_until=past())
    return bool(started)


class Zombie:
    """A second worker with a runtime of its own. It freezes just before it commits, and loses its lease."""

    def __init__(self):
        self.worker, self.thread = Worker("zombie"), None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.thaw()
        self.worker[Runtimes].supervisor.stop()

    def freeze_before_commit(self, session_id):
        stopped, self.thawed = threading.Event(), threading.Event()
        commit = Advance._commit

        def frozen_commit(*arguments):
            stopped.set()
            self.thawed.wait()
            commit(*arguments)

        def work():
            try:
                self.worker.perform("layover.advance", session_id)
            finally:
                stopped.set()
                connection.close()

        with patch.object(Advance, "_commit", frozen_commit), patch.object(self.worker.renewer, "holding", nullcontext):
            self.thread = threading.Thread(target=work)
            self.thread.start()
            stopped.wait()
        Session.objects.filter(pk=session_id).exclude(lease_until=None).update(lease_until=past())

    def thaw(self):
        if self.thread:
            self.thawed.set()
            self.thread.join()
            self.thread = None
