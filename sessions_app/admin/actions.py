"""What an operator can do. Each action is one engine verb behind one permission."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from django.db.models import Model
from django.forms import Form
from django.http import HttpRequest

from sessions_app import engine
from sessions_app.engine.remote import outbox
from sessions_app.models import Call, OutboundCallback, Session, Turn

from . import forms
from .admin_site import console_url

MOST_ROWS = 50


@dataclass(frozen=True)
class Action:
    name: str
    label: str
    done: str  # for the message and the record
    permission: str
    model: type[Model]
    verb: Callable[..., object]
    applies: Callable[[Any], object] = lambda row: True  # whether to offer it; the verb checks again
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
        return console_url("sessions_app_act", self.name, id=[str(each) for each in ids], next=back)


def _is_open(call: Call) -> bool:
    return call.state != Call.State.SETTLED


def _is_open_to(decision: str) -> Callable[[Call], bool]:
    return lambda call: _is_open(call) and decision in call.behaviour.decisions


def _cancel(session: Session, actor: str) -> None:
    if not engine.cancel(session, actor=actor):
        raise engine.Conflict(f"Nothing was changed: every turn of {session} had already ended.")


ACTIONS = {
    action.name: action
    for action in (
        Action(
            "approve",
            label="Approve",
            done="Approved",
            permission="approve_call",
            model=Call,
            verb=engine.approve,
            applies=_is_open_to("approve"),
            names_actor=True,
        ),
        Action(
            "deny",
            label="Deny",
            done="Denied",
            permission="deny_call",
            model=Call,
            verb=engine.deny,
            applies=_is_open_to("deny"),
            form=forms.DenyForm,
            names_actor=True,
        ),
        Action(
            "resolve",
            label="Resolve",
            done="Resolved",
            permission="resolve_call",
            model=Call,
            verb=engine.resolve,
            applies=_is_open_to("resolve"),
            form=forms.ResolveForm,
            names_actor=True,
            warning="The turn goes on with what you enter. A real result that comes later changes nothing.",
        ),
        Action(
            "retry-call",
            label="Run again",
            done="Ran again",
            permission="retry_call",
            model=Call,
            verb=engine.retry_call,
            applies=lambda call: call.state == Call.State.UNKNOWN,
            warning="The last run may have taken effect. If it did, running it again does it twice.",
        ),
        Action(
            "extend",
            label="Extend",
            done="Extended the deadline of",
            permission="extend_call",
            model=Call,
            verb=engine.extend,
            applies=_is_open,
            form=forms.ExtendForm,
        ),
        Action(
            "retry-turn",
            label="Retry",
            done="Retried",
            permission="retry_turn",
            model=Turn,
            verb=engine.retry_turn,
            applies=lambda turn: turn.state == Turn.State.FAILED,
        ),
        Action(
            "try-now",
            label="Try now",
            done="Asked for another try at",
            permission="retry_turn",
            model=Turn,
            verb=engine.retry_turn,
            applies=lambda turn: turn.state == Turn.State.RUNNING,
        ),
        Action(
            "prompt",
            label="Send",
            done="Sent a prompt to",
            permission="add_turn",
            model=Session,
            verb=engine.send_prompt,
            form=forms.PromptForm,
        ),
        Action(
            "cancel",
            label="Cancel turns",
            done="Cancelled the open turns of",
            permission="cancel_session",
            model=Session,
            verb=_cancel,
            names_actor=True,
            warning="Every open turn and call ends for good. Of the handlers that have started, only async ones stop.",
        ),
        Action(
            "resend",
            label="Send again",
            done="Sent again",
            permission="resend_outboundcallback",
            model=OutboundCallback,
            verb=outbox.resend,
            applies=lambda callback: callback.state != OutboundCallback.State.WAITING,
        ),
    )
}
