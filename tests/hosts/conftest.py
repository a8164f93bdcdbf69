import sys
from contextlib import ExitStack

import pytest
from celery import Celery

from tests.support.deployment import Deployment
from tests.support.waiting import eventually


class Host(Deployment):
    """A deployment of one of the packages in `projects`."""

    def __init__(self, project, folder, model, **environment):
        super().__init__(folder, model, **environment)  # other tests share the copy of the database that this may make
        self.environment["DJANGO_SETTINGS_MODULE"] = f"tests.hosts.projects.{project}.settings"
        self.environment["LAYOVER_AGENTS"] = f"tests.hosts.projects.{project}.agents"

    def migrate(self):
        """Fill an empty database, with the project's own settings."""
        self._prepare_database()

    def web(self, **environment):
        """Start a web server that does not migrate, and wait for it. Start workers first, so they load meanwhile."""
        flags = ["--port", str(self.port), "--no-access-log"]
        self.spawn(sys.executable, "-m", "uvicorn", "sessions_app.site.asgi:application", *flags, **environment)
        eventually(lambda: self.is_up() or self._has_lost_a_process(), what="the server")
        assert not self._has_lost_a_process(), self.log

    def _has_lost_a_process(self):
        return any(process.poll() is not None for process in self.processes)


@pytest.fixture
def host(tmp_path, model, redis):
    with ExitStack() as stack:
        yield lambda project, **environment: stack.enter_context(
            Host(project, tmp_path / "host", model, REDIS_URL=redis.url, **environment)
        )


@pytest.fixture
def celery(redis):
    """A Celery app that sends tasks to the host's worker."""
    with Celery(broker=redis.url, set_as_current=False, fixups=[]) as app:
        yield app
