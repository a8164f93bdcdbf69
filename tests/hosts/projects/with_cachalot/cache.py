import os

from celery import current_task
from django.core.cache.backends.redis import RedisCache

from tests.hosts.projects.common import record
from tests.support.deployed_agents import hold


class StallingCache(RedisCache):
    """Django's Redis cache. With `STALL_UNTIL` set, a task's reads wait for that file, as on a slow network."""

    def get_many(self, *arguments, **options):
        if current_task and (until := os.environ.get("STALL_UNTIL")):
            record("stall")
            hold(until)
        return super().get_many(*arguments, **options)
