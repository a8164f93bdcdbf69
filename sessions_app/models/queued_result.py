from django.db import models

from .call import Call
from .fields import ExactJSONField
from .table import OrderedTable


class QueuedResult(OrderedTable):
    """A result that reached its callback URL while the session was locked. It is delivered once that is free."""

    # A constraint would make the insert wait for a transaction that has locked the call.
    call = models.ForeignKey(Call, models.DO_NOTHING, related_name="+", db_constraint=False)
    result = ExactJSONField()
