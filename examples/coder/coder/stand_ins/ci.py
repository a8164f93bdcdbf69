"""A CI service: it queues builds in the database, runs them, and posts each result to its webhook."""

import logging
import os
import time
from datetime import timedelta

import httpx
from django.db import close_old_connections
from django.utils import timezone

from ..models import Build
from ..settings import REPOSITORY
from .runner import Changes, run_tests

QUEUE_TIME = timedelta(seconds=float(os.environ.get("CI_QUEUE_SECONDS", 10)))  # so that there is a wait to see
POLL_SECONDS = 0.5

logger = logging.getLogger(__name__)


def start_build(changes: Changes, webhook_url: str, idempotency_key: str) -> None:
    Build.objects.get_or_create(
        idempotency_key=idempotency_key, defaults={"changes": changes, "webhook_url": webhook_url}
    )


def run_builds() -> None:
    """Work through the queue for as long as the process lives."""
    while True:
        time.sleep(POLL_SECONDS)
        try:
            for build in Build.objects.filter(is_reported=False, created_at__lte=timezone.now() - QUEUE_TIME):
                _run(build)
                _report(build)
        except Exception:
            logger.exception("CI will try again.")
            close_old_connections()


def _run(build: Build) -> None:
    if build.result is None:
        build.result = {"before": run_tests(REPOSITORY, {}), "after": run_tests(REPOSITORY, build.changes)}
        build.save(update_fields=["result"])


def _report(build: Build) -> None:
    """Post the result. After a lost connection or a 5xx the build stays in the queue, and a repeat is harmless."""
    try:
        response = httpx.post(build.webhook_url, json=build.result, trust_env=False)
    except httpx.TransportError as error:
        logger.warning("CI will send the webhook of build %s again: %s", build.pk, error)
        return
    if not response.is_success:  # `raise_for_status` would put the URL, which is a secret, into the log
        logger.warning("The webhook of build %s got the status %s.", build.pk, response.status_code)
    build.is_reported = not response.is_server_error
    build.save(update_fields=["is_reported"])
