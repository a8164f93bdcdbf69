"""What an operator can do. Each action is one engine verb behind one permission."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from django.db.models import Model
from django.forms import Form
from django.http import HttpRequest
from django.urls import reverse
from django.utils.http import urlencode

from sessions_app import engine
from sessions_app.engine import outbox
from sessions_app.models import Call, OutboundCallback, Session, Turn

from . import forms

MOST_ROWS = 50


@dataclass(frozen=True)
class Action:
    name: str
    label: str
    done: str  # for the message and the record
    permission: str
    model: type[Model]
    verb: Callable[..., object]
    applies: Callable[[Any], object]  # whether to offer it; the verb has the last word
    form: type[Form] = Form
    names_actor: bool = False
    warning: str = ""

    @property
    def is_immediate(self) -> bool:
        """One click does it. The others go by a page that asks or warns."""
        return self.form is Form and not self.warning

    def is_open_to(self, request: HttpRequest) -> bool:
        return request.user.has_perm(f"sessions_app.{self.permission}")

    def url(self, ids: Iterable[object], back: str) -> str:
        query = urlencode({"id": [str(each) for each in ids], "next": back}, doseq=True)
        return f"{reverse('admin:sessions_app_act', args=[self.name])}?{query}"


def _is_open(call: Call) -> bool:
    return call.state != Call.State.SETTLED


def _is_undecided(call: Call) -> bool:
    return _is_open(call) and call.kind == Call.Kind.PERMISSION


def _cancel(session: Session, actor: str) -> None:
    if not engine.cancel(session, actor=actor):
        raise engine.Conflict(f"Nothing was changed: every turn of {session} had already ended.")


ACTIONS = {
    action.name: action
    for action in (
        Action("approve", "Approve", "Approved", "approve_call", Call, engine.approve, _is_undecided, names_actor=True),
        Action("deny", "Deny", "Denied", "deny_call", Call, engine.deny, _is_undecided, forms.DenyForm, True),
        Action(
            *("resolve", "Resolve", "Resolved", "resolve_call", Call, engine.resolve),
            applies=lambda call: _is_open(call) and not _is_undecided(call),
            form=forms.ResolveForm,
            names_actor=True,
            warning="The turn goes on with what you enter. A real result that comes later changes nothing.",
        ),
        Action(
            *("retry-call", "Run again", "Ran again", "retry_call", Call, engine.retry_call),
            applies=lambda call: call.state == Call.State.UNKNOWN,
            warning="The last run may have taken effect. If it did, running it again does it twice.",
        ),
        Action(
            "extend",
            "Extend",
            "Extended the deadline of",
            "extend_call",
            Call,
            engine.extend,
            _is_open,
            forms.ExtendForm,
        ),
        Action(
            *("retry-turn", "Retry", "Retried", "retry_turn", Turn, engine.retry_turn),
            applies=lambda turn: turn.state == Turn.State.FAILED,
        ),
        Action("prompt", "Send", "Sent a prompt to", "add_turn", Session, engine.send_prompt, bool, forms.PromptForm),
        Action(
            *("cancel", "Cancel turns", "Cancelled the open turns of", "cancel_session", Session, _cancel, bool),
            names_actor=True,
            warning="Every open turn and call ends for good. A handler that has started is not stopped.",
        ),
        Action(
            *("resend", "Send again", "Sent again", "resend_outboundcallback", OutboundCallback, outbox.resend),
            applies=lambda callback: callback.state != OutboundCallback.State.WAITING,
        ),
    )
}
