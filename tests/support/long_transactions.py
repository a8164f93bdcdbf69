"""A transaction that stays open, as a host project's long one does."""

import threading
from contextlib import contextmanager

from django.db import transaction

from .races import in_thread


@contextmanager
def held_open(work, atomic=transaction.atomic):
    """Another connection has done `work`, and commits only after the block."""
    done, release = threading.Event(), threading.Event()

    def hold():
        with atomic():
            work()
            done.set()
            release.wait()

    holder = in_thread(hold)
    assert done.wait(30), holder.result()
    try:
        yield holder
    finally:
        release.set()
        holder.exception()
