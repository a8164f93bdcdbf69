"""Layover's models. The engine's verbs change them; nothing else should."""

from .attachment import StoredAttachment
from .call import Call, PendingCall, TerminalEvent
from .delivery import Delivery, KeyedEvent, RejectedEvent, UnknownTokenCount
from .entry import Entry
from .folder import FileContent, FolderNotice, FolderSnapshot
from .job import Hook, Job
from .journal import Checkpoint, EventBatch, SharedValue
from .mcp import MCPListing
from .outbox import Caller, InboundMessage, OutboundAttempt, OutboundCallback, Subscription
from .queued_result import QueuedResult
from .remote import Delegation, Notification, Peer, ResultPiece
from .runtime import Runtime
from .search import MetadataValue, SearchEntry
from .session import Session, Turn
from .worker import HungHandler, Worker

__all__ = [
    "Call",
    "Caller",
    "Checkpoint",
    "Delegation",
    "Delivery",
    "Entry",
    "EventBatch",
    "FileContent",
    "FolderNotice",
    "FolderSnapshot",
    "Hook",
    "HungHandler",
    "InboundMessage",
    "Job",
    "KeyedEvent",
    "MCPListing",
    "MetadataValue",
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
    "SharedValue",
    "StoredAttachment",
    "Subscription",
    "TerminalEvent",
    "Turn",
    "UnknownTokenCount",
    "Worker",
]
