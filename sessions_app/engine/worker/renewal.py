"""Renewing a lease while its work goes on, so that only a dead or frozen worker loses it."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import Error, connection

from sessions_app.conf import options
from sessions_app.engine.db.leases import Lease, LeaseLost

logger = logging.getLogger("layover")

RENEWALS_PER_LEASE = 4


@contextmanager
def renewed(lease: Lease[Any]) -> Iterator[None]:
    done = threading.Event()
    threading.Thread(target=_renew_until, args=(lease, done), name="layover-lease", daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _renew_until(lease: Lease[Any], done: threading.Event) -> None:
    while not done.wait(options().LEASE_SECONDS / RENEWALS_PER_LEASE):
        try:
            lease.renew()
        except LeaseLost:
            return
        except Error as error:
            logger.warning("Could not renew the lease on %s: %s", lease.row.pk, error)
        finally:
            connection.close()
