"""Layover's Django signals.

Each is sent after the commit, in the process that made the change. A receiver that raises is only logged.
"""

from django.dispatch import Signal

turn_finished = Signal()  # with `turn`, which is completed, failed or cancelled
approval_requested = Signal()  # with `call`, a permission that waits for a person
