"""The actions that an operator can take in the console. Each is one engine verb behind one permission."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from django.db.models import Exists, Model, OuterRef
from django.forms import Form
from django.http import HttpRequest

from sessions_app import engine
from sessions_app.engine.calls.deadlines import is_extendable
from sessions_app.engine.calls.origin import kind_of, origin_of
from sessions_app.engine.files import ReadAttachment
from sessions_app.engine.jobs import queue
from sessions_app.engine.sessions import add_or_find_turn, cancel_turn
from sessions_app.features.remote import outbox
from sessions_app.models import Call, Caller, Hook, OutboundCallback, Session, TerminalEvent, Turn
from sessions_app.text.formatting import until

from . import access, forms
from .admin_site import console_url
from .deadlines import calls_above, name_from_below, with_calls_above
from .paging import has_any


@dataclass(frozen=True)
class Action:
    name: str
    label: str
    done: str  # in the past tense, for the success message and the admin log
    permission: str
    model: type[Model]
    verb: Callable[..., object]
    applies: Callable[[Any], object] = lambda row: True  # whether to offer it; the verb checks again
    # What the operator's choice rests on. A button carries it as it was shown, and does nothing once it has changed.
    # An action whose verb can only ever succeed once for a row does not need this.
    rests_on: Callable[[Any], object] = lambda row: ""
    form: type[Form] = Form
    names_actor: bool = False
    runs_user_code: bool = False  # so no transaction may be open around its verb
    warning: str = ""
    side_effect: Callable[[Any], str] = lambda row: ""  # a warning for one row, on the confirmation page
    needs_whole_arguments: bool = False  # so it takes one click only where a call's arguments are shown uncut
    done_instead: Callable[[Any], str] = lambda row: ""  # after the verb, if `done` would not be true

    @property
    def is_immediate(self) -> bool:
        """Whether one click performs the action. Other actions first show a page with a form or a warning."""
        return self.form is Form and not self.warning

    def is_open_to(self, request: HttpRequest) -> bool:
        return access.has(request, self.permission)

    def rows(self) -> Any:
        if self.model is Turn:
            return turns_to_act_on()
        if self.model is Call:
            return with_calls_above(Call.objects.select_related("turn", "terminal_event", "delegation", "child"))
        return self.model._default_manager.all()

    def new_form(self, rows: Sequence[Any], data: Any, files: Any, *, is_shown: bool) -> Form:
        """Make the action's form.

        It is fitted to its row only if `is_shown`, since it then reveals some of that row.
        """
        form = self.form(data, files)
        if isinstance(form, forms.RowForm) and is_shown:
            form.fit(rows[0])
        return form

    def done_to(self, row: Any) -> str:
        return self.done_instead(row) or self.done

    def seen(self, row: Any) -> str:
        return str(self.rests_on(row))

    def url(self, rows: Sequence[Any], back: str) -> str:
        ids, seen = [str(row.pk) for row in rows], [self.seen(row) for row in rows]
        return console_url("sessions_app_act", self.name, id=ids, seen=seen, next=back)


def _is_open_to(decision: str) -> Callable[[Call], bool]:
    return lambda call: call.is_open and decision in kind_of(call).decisions and not origin_of(call).is_decided(call)


def _run_of(call: Call) -> str:
    """Return a value that identifies a call's current run.

    It changes when the handler is started, and when the outcome becomes unknown.
    """
    return f"{call.state}-{call.fence}"


def _approved_if_unchanged(call: Call) -> str:
    return "" if TerminalEvent.objects.get(call=call.pk).output else "Approved"


def _what_resolving_stops(call: Call) -> str:
    if hasattr(call, "child"):
        return "This also cancels its child session, with all that it waits for and every session below it."
    if hasattr(call, "delegation"):
        return "This also tells the remote agent to stop, and cancels its open approvals and questions."
    return ""


def _limit_on_extending(call: Call) -> str:
    """Name the first deadline above a call, if an extension on offer could pass it."""
    above = min(calls_above(call), key=attrgetter("deadline"), default=None)
    if not (above and above.deadline and call.deadline) or above.deadline >= call.deadline + forms.LONGEST_EXTENSION:
        return ""
    whose = name_from_below(call, above)
    return f"However far you extend it, it is cancelled in {until(above.deadline)}, when {whose} times out."


def _send_prompt(session: Session, prompt: str, idempotency_key: str, attachments: list[ReadAttachment]) -> None:
    turn, is_new = add_or_find_turn(session, prompt, idempotency_key=idempotency_key, attachments=attachments)
    if not is_new:
        raise engine.Conflict(f"This prompt has already been sent, as {turn}.")


def _prompt_again(turn: Turn) -> None:
    attachments = [ReadAttachment(file) for file in turn.attachments.defer(None)]
    _send_prompt(turn.session, turn.prompt, f"again:{turn.pk}", attachments)


def _is_ours_to_follow_up(turn: Any) -> bool:
    """Whether the turn has failed, and has neither a remote caller nor a parent session.

    Either of those has been told of the failure, and decides for itself how to go on.
    """
    return turn.state == Turn.State.FAILED and not (turn.has_caller or turn.session.parent_id)


def takes_prompts(session: Session) -> bool:
    return not (session.parent_id or origin_of(session).refusal(session, "prompt"))


def _can_be_retried(turn: Any) -> bool:
    is_refused = turn.has_later or origin_of(turn.session).refusal(turn.session, "retry", turn)
    return _is_ours_to_follow_up(turn) and not is_refused


def _can_be_sent_again(turn: Any) -> bool:
    has_prompt = turn.prompt or turn.session.is_advanced  # in Layover's own sessions, no text means files
    return _is_ours_to_follow_up(turn) and not _can_be_retried(turn) and has_prompt and takes_prompts(turn.session)


def _can_be_cancelled(turn: Turn) -> bool:
    return not (turn.ended_at or origin_of(turn.session).refusal(turn.session, "cancel", turn))


def turns_to_act_on() -> Any:
    """Select turns with the session and the annotations that the actions read."""
    later = Turn.objects.filter(session=OuterRef("session"), number__gt=OuterRef("number"))
    caller = Caller.objects.filter(session=OuterRef("session"))
    return Turn.objects.select_related("session").annotate(has_later=Exists(later), has_caller=has_any(caller))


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
            needs_whole_arguments=True,
            names_actor=True,
        ),
        Action(
            "change",
            label="Change and approve",
            done="Changed and approved",
            done_instead=_approved_if_unchanged,
            permission="approve_call",
            model=Call,
            verb=engine.approve,
            applies=lambda call: call.is_open and call.takes_changes,
            form=forms.ArgumentsForm,
            runs_user_code=True,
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
            "answer",
            label="Answer",
            done="Answered",
            permission="answer_call",
            model=Call,
            verb=engine.answer,
            applies=_is_open_to("answer"),
            form=forms.AnswerForm,
            names_actor=True,
        ),
        Action(
            "wake",
            label="Wake now",
            done="Woke",
            permission="resolve_call",
            model=Call,
            verb=engine.resolve,
            applies=lambda call: call.is_open and not kind_of(call).times_out,
            names_actor=True,
            warning="The turn goes on before its time. The model is told so.",
        ),
        Action(
            "resolve",
            label="Resolve",
            done="Resolved",
            permission="resolve_call",
            model=Call,
            verb=engine.resolve,
            applies=lambda call: _is_open_to("resolve")(call) and kind_of(call).times_out,
            rests_on=_run_of,
            form=forms.ResolveForm,
            names_actor=True,
            warning="The turn goes on with what you enter. A real result that comes later changes nothing.",
            side_effect=_what_resolving_stops,
        ),
        Action(
            "retry-call",
            label="Run again",
            done="Asked for another run of",
            permission="retry_call",
            model=Call,
            verb=engine.retry_call,
            applies=lambda call: call.state == Call.State.UNKNOWN,
            rests_on=_run_of,
            names_actor=True,
            warning="The last run may have taken effect. If it did, running it again does it twice.",
        ),
        Action(
            "extend",
            label="Extend",
            done="Extended the deadline of",
            permission="extend_call",
            model=Call,
            verb=engine.extend,
            applies=lambda call: call.is_open and is_extendable(call),
            rests_on=lambda call: call.deadline.timestamp(),
            form=forms.ExtendForm,
            side_effect=_limit_on_extending,
        ),
        Action(
            "retry-turn",
            label="Retry",
            done="Retried",
            permission="retry_turn",
            model=Turn,
            verb=engine.retry_turn,
            applies=_can_be_retried,
            rests_on=lambda turn: turn.ended_at and turn.ended_at.timestamp(),
        ),
        Action(
            "prompt-again",
            label="Send its prompt again",
            done="Sent again the prompt of",
            permission="add_turn",
            model=Turn,
            verb=_prompt_again,
            applies=_can_be_sent_again,
        ),
        Action(
            "try-now",
            label="Try now",
            done="Asked for another try at",
            permission="retry_turn",
            model=Turn,
            verb=engine.retry_turn,
            applies=lambda turn: turn.state == Turn.State.RUNNING and turn.session.outage_since,
            rests_on=lambda turn: turn.state,
        ),
        Action(
            "prompt",
            label="Send",
            done="Sent a prompt to",
            permission="add_turn",
            model=Session,
            verb=_send_prompt,
            form=forms.PromptForm,
        ),
        Action(
            "cancel",
            label="Cancel turns",
            done="Cancelled",
            permission="cancel_session",
            model=Turn,
            verb=cancel_turn,
            applies=_can_be_cancelled,
            names_actor=True,
            warning=(
                "These turns end for good, with their calls and their child sessions. "
                "Of handlers that have started, only async ones stop."
            ),
        ),
        Action(
            "retry-hook",
            label="Run again",
            done="Asked for another run of",
            permission="retry_hook",
            model=Hook,
            verb=queue.run_again,
            rests_on=lambda hook: hook.due_at and hook.due_at.timestamp(),
            applies=lambda hook: bool(hook.failures and hook.due_at),
        ),
        Action(
            "skip-hook",
            label="Skip",
            done="Skipped",
            permission="retry_hook",
            model=Hook,
            verb=queue.remove,
            warning="This hook will not be run again. The later hooks of its session go on.",
        ),
        Action(
            "resend",
            label="Send again",
            done="Queued another attempt at",
            permission="resend_outboundcallback",
            model=OutboundCallback,
            verb=outbox.resend,
            applies=lambda callback: callback.state != OutboundCallback.State.WAITING,
            rests_on=lambda callback: f"{callback.state}-{callback.give_up_at and callback.give_up_at.timestamp()}",
        ),
    )
}
