"""The rules for which user may see which row. Every page, fragment and link of the console checks them."""

from collections.abc import Callable
from typing import Any

from django.db.models import Model
from django.http import HttpRequest

from sessions_app.engine.calls.origin import kind_of
from sessions_app.models import (
    Call,
    Delivery,
    Entry,
    EventBatch,
    Job,
    OutboundCallback,
    Peer,
    Runtime,
    Session,
    StoredAttachment,
    TerminalEvent,
    Turn,
)
from sessions_app.web.scope import scope_of

Verdict = Delivery.Verdict


def _any(row: object) -> bool:
    return True


def _may_be_answered(call: Call) -> bool:
    return "answer" in kind_of(call).decisions


def _is_decision(event: TerminalEvent) -> bool:
    return event.call.is_approval


def _beat_a_delivery(event: TerminalEvent) -> bool:
    return event.call.deliveries.filter(verdict__in=[Verdict.CONFLICT, Verdict.LATE, Verdict.HELD]).exists()


# For each model: the permissions that show any of its rows, and which rows each shows.
# `view_session` shows all that a session's page has. Whoever may act on a call sees what they act on.
SHOWN_BY: dict[type[Model], dict[str, Callable[[Any], bool]]] = {
    Session: {"view_session": _any},
    Turn: {"view_session": _any},
    Entry: {"view_session": _any},
    EventBatch: {"view_session": _any},
    Call: {
        "view_session": _any,
        "view_pendingcall": _any,
        "approve_call": lambda call: call.is_approval,
        "deny_call": lambda call: call.is_approval,
        "answer_call": _may_be_answered,
        "resolve_call": lambda call: call.is_open and "resolve" in kind_of(call).decisions,
        "extend_call": lambda call: call.is_open,
        "retry_call": lambda call: call.state == Call.State.UNKNOWN,
    },
    TerminalEvent: {
        "view_session": _any,
        "view_pendingcall": _is_decision,
        "approve_call": _is_decision,
        "deny_call": _is_decision,
        "answer_call": lambda event: _may_be_answered(event.call),
        "view_delivery": _beat_a_delivery,
    },
    Delivery: {
        "view_session": _any,
        "view_delivery": _any,
        "view_rejectedevent": lambda delivery: delivery.verdict == Verdict.REJECTED,
    },
    OutboundCallback: {"view_session": _any, "view_outboundcallback": _any},
    StoredAttachment: {"view_session": _any},
    Job: {"view_session": _any},
    Runtime: {"view_runtime": _any},
    Peer: {"view_peer": _any},
}


def has(request: HttpRequest, *codenames: str) -> bool:
    """Whether the user has at least one of these permissions."""
    return any(request.user.has_perm(f"sessions_app.{codename}") for codename in codenames)


def may_see(request: HttpRequest, row: Model) -> bool:
    rules = SHOWN_BY[row._meta.concrete_model or type(row)]
    return any(has(request, codename) and shows(row) for codename, shows in rules.items()) and scope_of(request).has(
        row
    )
