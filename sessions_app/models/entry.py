from typing import Any

from django.db import models
from django.db.models import Q
from django.utils import timezone

from .call import Call
from .fields import ExactJSONField
from .session import Session, Turn
from .table import Table
from .usage import SUMMED, USAGE


class Entry(Table):
    """One thing that happened in a session, in words that no runtime's version changes. Entries are only ever added.

    They are written under their session's lock, so within a session their ids rise in the order of their commits.
    The exception is usage that is stored after its advance has lost the lease or the database.
    """

    class Kind(models.TextChoices):
        """The kinds of entry.

        The comments name the keys of each kind's `data`. With `sub_agent`, a runtime's own sub-agent did it.
        """

        # A turn's own prompt has no data. One that came later has `text`, and `source` if no person wrote it.
        PROMPT = "prompt"
        MODEL_REQUEST = "model_request"  # `attempt`, which is the fence of the advance that made it
        USAGE = USAGE  # none: its columns have what one model request cost
        REPLY = "reply"  # `id`, `text`, `uses` of tools, and `is_remark` if it is shown although it is no answer
        THOUGHTS = "thoughts"  # `text`
        OUTPUT = "output"  # of a tool that the runtime ran: its `use`, `ok`, `output`, and Layover's `refusal`
        CALL_OPENED = "call_opened"
        CALL_SETTLED = "call_settled"
        SKILL = "skill"  # `text`, which is its name
        MEND = "mend"  # `text`, which says how the model's requests were changed
        TOOLS_MEND = "tools_mend"  # `text`, as for a mend, and whether tools were `left_out`
        NOTE = "note"  # `code`: compacted, truncated, gap or pruned
        STATUS = "status"  # the `state` that its turn ended in, or was retried into

    session = models.ForeignKey(Session, models.CASCADE, related_name="entries", db_index=False)
    # A turn and a call are deleted only with their session.
    turn = models.ForeignKey(Turn, models.DO_NOTHING, related_name="entries", db_constraint=False)
    call = models.ForeignKey(
        Call, models.DO_NOTHING, null=True, blank=True, related_name="+", db_constraint=False, db_index=False
    )
    kind = models.CharField(max_length=16)
    data = ExactJSONField(blank=True, default=dict)
    key = models.UUIDField(null=True, blank=True)  # deduplicates an insert that is retried after a commit in doubt
    input_tokens = models.PositiveBigIntegerField(default=0)
    output_tokens = models.PositiveBigIntegerField(default=0)
    cost = models.BigIntegerField(null=True, blank=True)  # in billionths of a dollar, so that sums are exact on SQLite
    created_at = models.DateTimeField(default=timezone.now)

    class Meta(Table.Meta):
        ordering = ["id"]
        verbose_name_plural = "entries"
        indexes = [
            models.Index(fields=["session", "id"], name="layover_entry_order"),
            models.Index(fields=["created_at", *SUMMED], condition=Q(kind=USAGE), name="layover_entry_usage"),
            models.Index(
                fields=["session", "created_at", *SUMMED], condition=Q(kind=USAGE), name="layover_entry_spent"
            ),
            models.Index(fields=["created_at"], condition=Q(kind="tools_mend"), name="layover_entry_tools"),  # Overview
        ]
        constraints = [
            models.UniqueConstraint(fields=["key"], condition=Q(key__isnull=False), name="layover_entry_once")
        ]

    @classmethod
    def of(cls, turn: Turn, kind: str, data: dict[str, Any] | None = None, **fields: Any) -> "Entry":
        return cls(session_id=turn.session_id, turn_id=turn.pk, kind=kind, data=data or {}, **fields)

    @classmethod
    def of_call(cls, call: Call, kind: str, **fields: Any) -> "Entry":
        return cls(session_id=call.session_id, turn_id=call.turn_id, call_id=call.pk, kind=kind, **fields)
