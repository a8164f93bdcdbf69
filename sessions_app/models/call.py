import uuid
from typing import Self

from django.db import models
from django.db.models import Q
from django.db.models.functions import Now
from django.utils import timezone
from django.utils.functional import cached_property

from sessions_app.conf import options

from .fields import ExactJSONField
from .plugins import OUTCOME_WORDS
from .session import Session, Turn
from .states import Stateful
from .table import Table
from .work import Work, WorkQuerySet

CALLBACK_PATH = "eve/v1/callback/"


def kind_choices() -> list[tuple[str, str]]:
    """Return the registered kinds as choices. It is a function so that a new kind needs no migration."""
    return [(kind, kind.capitalize()) for kind in OUTCOME_WORDS]


class CallQuerySet(WorkQuerySet["Call"]):
    def open(self) -> Self:
        return self.exclude(state=Call.State.SETTLED)

    def overdue(self) -> Self:
        return self.open().filter(deadline__lte=Now())

    def with_key(self, key: str) -> Self:
        return self.filter(key=key, key__gt="")  # SQLite uses an index only if its condition is named

    def awaiting_approval(self) -> Self:
        return self.open().filter(kind=Call.Kind.PERMISSION)

    def put_to_a_person(self) -> Self:
        kinds = [Call.Kind.QUESTION, Call.Kind.PERMISSION]
        return self.filter(kind__in=kinds).exclude(terminal_event__source=TerminalEvent.Source.RULE)

    def for_the_owner(self) -> Self:
        """Select the calls that a session's owner may decide, as may its remote caller."""
        return self.filter(Q(kind=Call.Kind.QUESTION) | Q(kind=Call.Kind.PERMISSION, approver="owner"))


class Call(Work, Stateful):
    """One thing that a turn waits for. It is due when a worker has something to do for it, such as run its handler."""

    class Kind(models.TextChoices):
        """The built-in kinds."""

        TOOL = "tool"
        PERMISSION = "permission"
        DEFERRED = "deferred"
        REMOTE = "remote"
        COMMAND = "command"
        QUESTION = "question"
        TIMER = "timer"
        EVENT = "event"
        AGENT = "agent"
        CLIENT = "client"

    class State(models.TextChoices):
        PENDING = "pending"
        RUNNING = "running"
        UNKNOWN = "unknown", "Outcome unknown"
        SETTLED = "settled"

    TRANSITIONS = {
        State.PENDING: {State.PENDING, State.RUNNING, State.SETTLED},
        State.RUNNING: {State.PENDING, State.UNKNOWN, State.SETTLED},
        State.UNKNOWN: {State.PENDING, State.SETTLED},
        State.SETTLED: set(),
    }

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    session = models.ForeignKey(Session, models.CASCADE, related_name="calls")
    turn = models.ForeignKey(Turn, models.CASCADE, related_name="calls", db_index=False)
    # A permission or an answer that a remote agent asks for stands under its remote call.
    parent = models.ForeignKey("self", models.CASCADE, null=True, blank=True, related_name="sub_calls")
    number = models.PositiveIntegerField()
    kind = models.CharField(max_length=16, choices=kind_choices)
    state = models.CharField(max_length=16, choices=State, default=State.PENDING)
    origin = models.CharField(max_length=16, default="copilot")  # its session's
    name = models.TextField()
    arguments = ExactJSONField(null=True, blank=True)
    arguments_changed = models.BooleanField(default=False)  # by whoever approved it
    builtin = models.BooleanField(default=False)  # a permission for one of the runtime's own tools
    # Its policy: its tool's declaration, as it was when the model made the call. See `engine/calls/policy.py`.
    tool_kind = models.CharField(max_length=16, blank=True)
    tool_idempotent = models.BooleanField(default=False)
    tool_time_limit = models.DurationField(null=True, blank=True)
    tool_shown = models.BooleanField(default=False)
    tool_has_is_result = models.BooleanField(default=False)
    approver = models.CharField(max_length=16, default="staff")  # with "owner", the session's owner may decide too
    request_id = models.TextField()  # the runtime's; an approval and the call that it lets through share it
    tool_call_id = ExactJSONField()  # the model's, which may repeat
    token = models.CharField(max_length=64, null=True, blank=True, unique=True)
    question = ExactJSONField(null=True, blank=True)
    choices = ExactJSONField(null=True, blank=True)  # the only answers that the question takes
    # When a timer ends. That is its deadline too, unless its origin allows less time.
    wakes_at = models.DateTimeField(null=True, blank=True)
    key = models.CharField(max_length=255, blank=True)  # of the event that it waits for
    # A handler's result that came after the call was settled, or while its session was locked.
    kept_result = ExactJSONField(null=True, blank=True)
    unfit_version = models.TextField(blank=True)  # of its agent, on the last worker that could not start it
    lost_state_of = models.CharField(max_length=64, blank=True)  # the MCP server that it found without earlier state
    is_superseded = models.BooleanField(default=False)  # it has ended, and another call may take its request
    # None if another program ends it, and Layover only records it.
    deadline = models.DateTimeField(null=True, blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    # When its work began. For a command's approval, when the runtime got it.
    started_at = models.DateTimeField(null=True, blank=True)
    # Set with the checkpoint, or the event, that holds its result.
    handed_over_at = models.DateTimeField(null=True, blank=True)

    objects = CallQuerySet.as_manager()

    class Meta(Work.Meta):
        ordering = ["number"]
        default_permissions = ["view"]
        permissions = [
            ("approve_call", "Can approve a call"),
            ("deny_call", "Can deny a call"),
            ("answer_call", "Can answer a question"),
            ("resolve_call", "Can resolve a call, and see its callback URL"),
            ("extend_call", "Can extend a call's deadline"),
            ("retry_call", "Can retry a call whose outcome is unknown"),
        ]
        indexes = [
            *Work.Meta.indexes,
            models.Index(fields=["-created_at", "-id"], name="layover_call_newest"),  # for the API's list
            # For the sweeper, and for the console's pending calls by kind and by state.
            models.Index(fields=["deadline", "id"], condition=~Q(state="settled"), name="layover_call_deadline"),
            models.Index(fields=["kind", "deadline"], condition=~Q(state="settled"), name="layover_call_kind"),
            models.Index(fields=["deadline"], condition=Q(state="unknown"), name="layover_call_unknown"),
            models.Index(fields=["key"], condition=Q(key__gt="") & ~Q(state="settled"), name="layover_call_key"),
            # For a key's recent waits, in which an operator may have stood in for an event.
            models.Index(fields=["key", "deadline"], condition=Q(key__gt=""), name="layover_call_key_recent"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["turn", "number"], name="layover_call_number"),
            models.UniqueConstraint(
                fields=["request_id", "kind", "turn"],
                condition=Q(is_superseded=False),
                name="layover_one_call_per_request",
            ),
            models.CheckConstraint(
                condition=Q(state__in=["pending", "unknown", "settled"], lease_until=None)
                | Q(state="running", lease_until__isnull=False),
                name="layover_call_state",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.name} {str(self.id)[:8]}"

    @property
    def is_open(self) -> bool:
        return self.state != self.State.SETTLED

    @property
    def is_approval(self) -> bool:
        """Whether it ends with a yes or a no to another call."""
        return self.kind == self.Kind.PERMISSION

    @property
    def is_for_client(self) -> bool:
        """Whether a chat's front end runs it."""
        return self.kind == self.Kind.CLIENT

    @property
    def takes_changes(self) -> bool:
        """Whether its approver may change its arguments. A runtime and a remote agent take only a yes or a no."""
        return self.is_approval and bool(self.tool_kind) and not (self.builtin or self.parent_id)

    @property
    def shows_result(self) -> bool:
        """Whether its session's owner may read what it ended with. An error is never shown: it may hold a traceback."""
        return bool(self.result and self.result.ok) and (self.tool_shown or self.kind == self.Kind.QUESTION)

    @cached_property
    def is_asking(self) -> bool:
        """Whether its callee has an approval or a question open here. A list gets this as an annotation."""
        return self.sub_calls.open().exists()

    @property
    def status(self) -> str:
        """The call's status for people: its outcome if it has one, or else its state."""
        return self.get_state_display().lower() if self.is_open else self.terminal_event.outcome

    @property
    def result(self) -> "TerminalEvent | None":
        """How it ended, or None while it is open."""
        return getattr(self, "terminal_event", None)

    @property
    def callback_url(self) -> str:
        return f"{options().PUBLIC_URL.rstrip('/')}/{CALLBACK_PATH}{self.token}" if self.token else ""


class PendingCall(Call):
    """The console's name for calls that are not settled."""

    class Meta:
        proxy = True
        default_permissions = ["view"]


class TerminalEvent(Table):
    """The one outcome of a call. For a permission, `ok` means approved, and `output` has any changed arguments."""

    class Source(models.TextChoices):
        HANDLER = "handler"
        CALLBACK = "callback"
        POLL = "poll"
        OPERATOR = "operator"
        RULE = "rule"
        DEADLINE = "deadline"
        CANCEL = "cancel"
        SERVER = "server"  # the program that runs its session, if Layover does not
        TIMER = "timer"
        EVENT = "event"  # a keyed event
        AGENT = "agent"  # a child session

    call = models.OneToOneField(Call, models.CASCADE, related_name="terminal_event")  # unique: it picks the winner
    source = models.CharField(max_length=16, choices=Source)
    ok = models.BooleanField()
    output = ExactJSONField(null=True, blank=True)  # or the error
    may_have_run = models.BooleanField(default=False)  # an idempotent call was given up, and how it ended is unknown
    usage = models.JSONField(null=True, blank=True)
    actor = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta(Table.Meta):
        # For the console's search for callbacks that did not arrive.
        indexes = [models.Index(fields=["-created_at"], condition=Q(source="poll"), name="layover_terminal_polled")]

    @property
    def cut_short(self) -> bool:
        return self.source in (self.Source.DEADLINE, self.Source.CANCEL)

    @property
    def decider(self) -> str:
        """Who ended the call, if that is known and no part of Layover."""
        return self.actor or ("a client of its server" if self.source == self.Source.SERVER else "")

    @property
    def outcome(self) -> str:
        if self.cut_short:
            return "timed out" if self.source == self.Source.DEADLINE else "cancelled"
        if self.may_have_run:
            return "cut short"
        return OUTCOME_WORDS[self.call.kind][not self.ok]
