"""Layover's models. The engine's verbs change them; nothing else should."""

from .attachment import StoredAttachment
from .call import Call, CallQuerySet, PendingCall, TerminalEvent, kind_choices
from .changed_file import ChangedFile, NotComparable, as_bytes
from .delivery import Delivery, KeyedEvent, RejectedEvent, UnknownTokenCount
from .entry import Entry
from .fields import ExactJSONField, printable
from .folder import FileContent, FolderNotice, FolderSnapshot
from .job import HANGING, RUN_HOOK, Hook, Job
from .journal import Checkpoint, EventBatch, SharedValue
from .mcp import MCPListing, MCPState
from .messages import HiddenToolUse, Message, by_turn, messages_of, remarks_among, shows_text
from .outbox import Caller, InboundMessage, OutboundAttempt, OutboundCallback, Subscription
from .queued_result import QueuedResult
from .remote import Delegation, Notification, Peer, ResultPiece
from .runtime import Runtime
from .search import HasWord, MetadataValue, SearchEntry, is_prefix
from .session import NO_FAILURES, Session, SessionQuerySet, Turn
from .states import IllegalTransition
from .usage import NANO, USAGE, Usage, sums, usage_of_turns
from .work import CLOCKS, Work, WorkQuerySet, as_utc, database_now, in_seconds
from .worker import HungHandler, Worker

__all__ = [
    "CLOCKS",
    "HANGING",
    "NANO",
    "NO_FAILURES",
    "RUN_HOOK",
    "USAGE",
    "Call",
    "CallQuerySet",
    "Caller",
    "ChangedFile",
    "Checkpoint",
    "Delegation",
    "Delivery",
    "Entry",
    "EventBatch",
    "ExactJSONField",
    "FileContent",
    "FolderNotice",
    "FolderSnapshot",
    "HasWord",
    "HiddenToolUse",
    "Hook",
    "HungHandler",
    "IllegalTransition",
    "InboundMessage",
    "Job",
    "KeyedEvent",
    "MCPListing",
    "MCPState",
    "Message",
    "MetadataValue",
    "NotComparable",
    "Notification",
    "OutboundAttempt",
    "OutboundCallback",
    "Peer",
    "PendingCall",
    "QueuedResult",
    "RejectedEvent",
    "ResultPiece",
    "Runtime",
    "SearchEntry",
    "Session",
    "SessionQuerySet",
    "SharedValue",
    "StoredAttachment",
    "Subscription",
    "TerminalEvent",
    "Turn",
    "UnknownTokenCount",
    "Usage",
    "Work",
    "WorkQuerySet",
    "Worker",
    "as_bytes",
    "as_utc",
    "by_turn",
    "database_now",
    "in_seconds",
    "is_prefix",
    "kind_choices",
    "messages_of",
    "printable",
    "remarks_among",
    "shows_text",
    "sums",
    "usage_of_turns",
]
