"""A callee's requests for approval, which become permission calls under the remote call."""

from django.utils import timezone

from sdk_bridge import jsontext
from sdk_bridge.remote import Approval, Interactions
from sessions_app.engine.calls.create import create_call
from sessions_app.engine.calls.plan import CallPlan
from sessions_app.engine.calls.progress import record_progress
from sessions_app.engine.calls.settle import settle
from sessions_app.engine.db import locked
from sessions_app.models import Call, TerminalEvent
from sessions_app.redaction import storable

MAX_APPROVALS = 100
MAX_DETAIL_CHARACTERS = 64_000
MAX_ID_CHARACTERS = 255


def note_interactions(call: Call, changes: Interactions) -> None:
    """Open and withdraw permission calls as a callee reports, and note what Layover cannot answer.

    Call this inside a transaction. A callback and a poll may both report the same change.
    """
    if not (changes.opened or changes.closed or changes.unanswerable):
        return
    call = locked(call)  # guard: a callee's approval locks the session
    if not call.is_open:  # guard: only an open call takes approvals
        return
    known = {approval.tool_call_id: approval for approval in call.sub_calls.all()}
    new = [each for each in changes.opened if each.id not in known and len(each.id) <= MAX_ID_CHARACTERS]
    for number, approval in enumerate(new[: MAX_APPROVALS - len(known)], len(known)):
        ids, name = (f"{call.id}/{number}", approval.id), f"{call.name}: {approval.name[:64]}"
        plan = CallPlan(Call.Kind.PERMISSION, *ids, name, _details(approval), parent=call)
        create_call(call.turn, plan)
    for key in known.keys() & set(changes.closed):
        withdraw(known[key])
    if changes.unanswerable:
        message = f"It asks for something that Layover cannot answer: {changes.unanswerable[-1]}"
        record_progress(call, "input_required", "", {"message": message})


def withdraw_approvals(call: Call) -> None:
    """Cancel the open approvals and questions under this remote call."""
    for approval in call.sub_calls.open():
        withdraw(approval)


def withdraw(approval: Call) -> None:
    if settle(approval, TerminalEvent.Source.CANCEL, ok=False):
        Call.objects.filter(pk=approval.pk).update(handed_over_at=timezone.now())  # there is no answer to send


def _details(approval: Approval) -> object:
    details = storable(approval.details)
    text = jsontext.dumps(details)
    return details if len(text) <= MAX_DETAIL_CHARACTERS else {"too long to keep whole": text[:MAX_DETAIL_CHARACTERS]}
