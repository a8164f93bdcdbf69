import uuid
from contextlib import suppress
from typing import Any, Self

from django.conf import settings
from django.db import models
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from sdk_bridge import jsontext
from sessions_app.declarations import registry
from sessions_app.declarations.json_values import to_json_value
from sessions_app.text.words import metadata_digest

from .changed_file import ChangedFile
from .fields import ExactJSONField
from .folder_changes import folder_changes
from .messages import Message, messages_of
from .plugins import ADVANCED_ORIGINS
from .runtime import Runtime
from .states import Stateful
from .usage import Usage, usage_of_turns
from .work import Work, WorkQuerySet

NO_FAILURES: dict[str, Any] = {
    "attempts": 0,
    "last_error": "",
    "last_error_code": "",
    "outage_since": None,
    "snoozes": 0,
    "unfit_version": "",
}


class SessionQuerySet(WorkQuerySet["Session"]):
    def in_outage(self) -> Self:
        return self.filter(outage_since__isnull=False)

    def with_remote_id(self, remote_id: str) -> Self:
        return self.filter(remote_id=remote_id, remote_id__gt="")  # SQLite uses an index only if its condition is named

    def with_metadata(self, /, **values: Any) -> Self:
        """Select the sessions whose metadata has each of these top-level keys, with an equal value."""
        for key, value in values.items():
            self = self._with_any(key, [jsontext.loads(jsontext.dumps_strictly(value, to_json_value))])
        return self

    def with_metadata_text(self, key: str, text: str) -> Self:
        """Filter by a metadata value from a URL, where "7" may stand for the text or for the number."""
        values = [text]
        with suppress(ValueError):
            values.append(jsontext.loads_bounded(text))
        return self._with_any(key, values)

    def _with_any(self, key: str, values: list[Any]) -> Self:
        return self.filter(metadata_values__digest__in={metadata_digest(key, value) for value in values})


class Session(Work):
    """One conversation with an agent. Its `origin` says who runs it."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    agent = models.CharField(max_length=64)
    origin = models.CharField(max_length=16, default="copilot")
    remote_id = models.TextField(blank=True)  # its id in the program that runs it, if Layover does not
    # Of a child session: the call that it answers, that call's session, and the session at the top of their tree.
    # They have no constraints in the database, since a tree is only ever deleted whole.
    parent_call = models.OneToOneField(
        "Call", models.DO_NOTHING, null=True, blank=True, related_name="child", db_constraint=False
    )
    parent = models.ForeignKey(
        "self", models.DO_NOTHING, null=True, blank=True, related_name="children", db_constraint=False, db_index=False
    )
    root = models.ForeignKey(
        "self", models.CASCADE, null=True, blank=True, related_name="descendants", db_constraint=False, db_index=False
    )
    owner = models.ForeignKey(  # with a constraint, starting a session would wait for whoever has locked the user
        settings.AUTH_USER_MODEL,
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="+",
        db_constraint=False,
        db_index=False,
    )
    metadata = ExactJSONField(blank=True, default=dict, as_floats=True)  # the host's own
    is_self_served = models.BooleanField(default=False)  # its owner started it, on the terms of `serve_owners`
    idempotency_key = models.CharField(max_length=255, blank=True)
    runtime = models.ForeignKey(Runtime, models.PROTECT, null=True, blank=True, related_name="sessions")
    # The last runtime that was refused, or did not start, when this session needed it.
    refused_runtime = models.ForeignKey(
        Runtime, models.PROTECT, null=True, blank=True, related_name="+", db_index=False
    )
    journal_size = models.PositiveBigIntegerField(default=0)
    checkpoint_fence = models.PositiveBigIntegerField(default=0)  # of its last checkpoint, to detect a stale copy
    unfit_version = models.TextField(blank=True)  # the version of its agent that lacked a tool that the model called
    # Set while the session waits for its provider to come back.
    outage_since = models.DateTimeField(null=True, blank=True)
    outage_provider = models.TextField(blank=True)  # that provider's host
    key_fingerprints = models.TextField(blank=True)  # of the keys that `configure` or an `api_key` function gave
    created_at = models.DateTimeField(default=timezone.now)

    objects = SessionQuerySet.as_manager()

    class Meta(Work.Meta):
        default_permissions = ["add", "view"]
        permissions = [
            ("cancel_session", "Can cancel a session's turns"),
            ("delegate_session", "Can delegate to served agents, as a remote caller"),
        ]
        indexes = [
            *Work.Meta.indexes,
            models.Index(fields=["-created_at", "-id"], name="layover_session_newest"),
            models.Index(fields=["agent", "-created_at", "-id"], name="layover_session_of_agent"),
            models.Index(  # for the Overview's list of providers that are down
                fields=["outage_provider", "due_at"],
                condition=Q(outage_since__isnull=False),
                name="layover_session_outage",
            ),
            models.Index(
                fields=["refused_runtime"], condition=Q(refused_runtime__isnull=False), name="layover_session_refused"
            ),
            models.Index(fields=["remote_id"], condition=Q(remote_id__gt=""), name="layover_session_remote"),
            models.Index(fields=["parent"], condition=Q(parent__isnull=False), name="layover_session_parent"),
            models.Index(fields=["root"], condition=Q(root__isnull=False), name="layover_session_root"),
            models.Index(
                fields=["owner", "-created_at", "-id"], condition=Q(owner__isnull=False), name="layover_session_owner"
            ),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["agent", "idempotency_key"], condition=~Q(idempotency_key=""), name="layover_session_key"
            )
        ]

    def __str__(self) -> str:
        return f"{self.agent} {str(self.id)[:8]}"

    @property
    def is_advanced(self) -> bool:
        """Whether Layover's own workers run it, as one of the declared agents."""
        return self.origin in ADVANCED_ORIGINS

    @property
    def depth(self) -> int:
        """How many sessions are above it."""
        return 1 + self.parent.depth if self.parent else 0

    @property
    def protocol_version(self) -> int | None:
        return self.runtime.negotiated_protocol if self.runtime else None

    @property
    def state(self) -> str:
        """The state of the session's latest turn."""
        return self.turns.values_list("state", flat=True).latest("number")

    def messages(self) -> list[Message]:
        """Return the conversation, oldest first."""
        return messages_of(self.turns.all())

    def changed_files(self) -> list[ChangedFile]:
        """Return the files that the session's built-in tools added, modified or deleted, sorted by path."""
        return list(folder_changes(self.pk).files)


class TurnQuerySet(models.QuerySet["Turn"]):
    def open(self) -> Self:
        return self.filter(ended_at=None)

    def not_followed_up(self) -> Self:
        """Select the failed turns whose session has had no prompt since. One that was already queued does not count."""
        later = Turn.objects.filter(session=OuterRef("session"), number__gt=OuterRef("number"))
        later = later.filter(created_at__gt=OuterRef("ended_at"))
        return self.filter(~Exists(later), state=Turn.State.FAILED)


class Turn(Stateful):
    """One prompt, and all that follows until the agent is idle."""

    class State(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        PARKED = "parked"
        COMPLETED = "completed"
        FAILED = "failed"
        CANCELLED = "cancelled"

    class Replaced(models.TextChoices):
        """What a chat's Regenerate or Edit has taken back, and so is no longer part of the conversation."""

        ANSWER = "answer"  # its prompt and its calls still are
        TURN = "turn"

    OPEN_STATES = (State.QUEUED, State.RUNNING, State.PARKED)  # a filter by these has an index
    TRANSITIONS = {
        State.QUEUED: {State.RUNNING, State.FAILED, State.CANCELLED},
        State.RUNNING: {State.RUNNING, State.PARKED, State.COMPLETED, State.FAILED, State.CANCELLED},
        State.PARKED: {State.RUNNING, State.FAILED, State.CANCELLED},
        State.FAILED: {State.QUEUED},
        State.COMPLETED: set(),
        State.CANCELLED: set(),
    }

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    session = models.ForeignKey(Session, models.CASCADE, related_name="turns", db_index=False)
    number = models.PositiveIntegerField()
    state = models.CharField(max_length=16, choices=State, default=State.QUEUED)
    idempotency_key = models.CharField(max_length=255, blank=True)
    prompt = ExactJSONField(blank=True)
    output_schema = ExactJSONField(null=True, blank=True)  # a remote caller's
    client_tools = ExactJSONField(null=True, blank=True)  # those that a chat's front end declared with the prompt
    corrections = models.PositiveSmallIntegerField(default=0)  # how many answers did not match the schema or the type
    output = ExactJSONField(null=True, blank=True)
    error = models.TextField(blank=True)
    error_code = models.TextField(blank=True)  # equal for failures with one cause
    is_refused = models.BooleanField(default=False)  # its error is the words of a `Refuse`
    # Its latest checkpoint was made just before a model request, so it goes on with no prompt and no result.
    before_model = models.BooleanField(default=False)
    replaced = models.CharField(max_length=8, choices=Replaced, blank=True)
    steps = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField(default=timezone.now)
    started_at = models.DateTimeField(null=True, blank=True)
    ended_at = models.DateTimeField(null=True, blank=True)

    objects = TurnQuerySet.as_manager()

    class Meta:
        ordering = ["number"]
        default_permissions = ["add", "view"]
        permissions = [("retry_turn", "Can retry a failed turn")]
        indexes = [  # for the console's lists, counts and charts
            models.Index(fields=["-created_at", "-id"], name="layover_turn_newest"),
            models.Index(fields=["state", "-created_at", "-id"], name="layover_turn_of_state"),
            models.Index(fields=["state", "ended_at"], name="layover_turn_by_state"),
            models.Index(fields=["ended_at"], condition=Q(ended_at__isnull=False), name="layover_turn_ended"),
            models.Index(  # for counting the sessions that have such a turn
                fields=["session", "state"],
                condition=Q(state__in=["failed", "cancelled"]),
                name="layover_turn_unfinished",
            ),
        ]
        constraints = [
            models.UniqueConstraint(fields=["session", "number"], name="layover_turn_number"),
            models.UniqueConstraint(
                fields=["session"],
                condition=Q(state__in=["running", "parked"]),
                name="layover_one_turn_at_a_time",
            ),
            models.CheckConstraint(
                condition=Q(state__in=["queued", "running", "parked"], ended_at=None)
                | Q(state__in=["completed", "failed", "cancelled"], ended_at__isnull=False),
                name="layover_turn_state",
            ),
        ]

    def __str__(self) -> str:
        return f"Turn {self.number}"

    @property
    def has_prompt(self) -> bool:
        return bool(self.prompt) or self.attachments.exists()

    @property
    def error_for_owner(self) -> str:
        """The error as the session's owner may see it.

        Only a refusal is given in full, since a provider's error may quote the instructions.
        """
        return "The turn failed." if self.error and not self.is_refused else self.error

    @property
    def usage(self) -> Usage:
        """The usage of all the turn's model requests, with those of repeated attempts and of its child sessions."""
        return usage_of_turns([self])[self.pk]

    @property
    def parsed(self) -> Any:
        """The answer as its agent's `output_type`. None unless the turn is completed."""
        if self.state != self.State.COMPLETED:
            return None
        if self.output_schema or not self.session.is_advanced:
            return self.output
        if not (agent := registry.find(self.session.agent)):
            raise LookupError(f"This process does not declare the agent {self.session.agent}, so it lacks its type.")
        adapter = agent.output_adapter
        return adapter.validate_json(jsontext.dumps_well_formed(self.output)) if adapter else self.output
