"""A remote agent's call. Its `Delegation` row does the sending and the polling, in `features/remote/caller.py`."""

from django.db.models.functions import Now

from sdk_bridge.remote import Interactions, is_session_id
from sessions_app.engine.callbacks.deliveries import record
from sessions_app.engine.calls.kind import CallKind, CallWords, ReceivedResult
from sessions_app.engine.db import limited_transaction, lock_session
from sessions_app.engine.wake import TEND_REMOTE, wake
from sessions_app.features.remote.approvals import note_interactions
from sessions_app.features.remote.caller import make_delegation_due
from sessions_app.models import Call, Delegation, Delivery, TerminalEvent
from sessions_app.redaction import new_token, storable


class RemoteWords(CallWords):
    def why(self, call: Call) -> str:
        delegation = call.delegation
        trouble = f" The last request failed. {delegation.last_error[:200]}" if delegation.last_error else ""
        if delegation.has_succeeded:
            return f"The remote agent has finished, and its result is being fetched.{trouble}"
        if delegation.held:
            return f"The remote agent reported a failure that may be false, so its stream is being checked.{trouble}"
        if not delegation.remote_session_id:
            return f"It waits to be sent to the remote agent.{trouble}"
        if call.is_asking:
            return f"The remote agent waits for an answer from here.{trouble}"
        awaited = "callback" if delegation.calls_back else "answer, which is polled"
        return f"It waits for the remote agent's {awaited}.{trouble}"


class RemoteKind(CallKind):
    name, words = "remote", RemoteWords()
    deadline_setting = "REMOTE_DEADLINE_SECONDS"

    def prepare(self, call: Call) -> None:
        call.token = new_token()

    def on_open(self, call: Call) -> None:
        Delegation.objects.create(call=call, due_at=Now())
        wake(TEND_REMOTE, call.id)

    def on_callback(self, call: Call, result: ReceivedResult) -> Delivery.Verdict | None:
        """Note the callee's session id, and hold a failure that may be false until a poll of the callee decides."""
        with limited_transaction():
            lock_session(call.session_id)  # guard: a remote callback locks the session
            delegation = Delegation.objects.filter(pk=call.pk)
            if is_session_id(result.session_id):  # the answer to the dispatch may be late, or lost
                # guard: a callback only fills in a missing id
                delegation.filter(remote_session_id="").update(remote_session_id=result.session_id)
            # guard: only an open call holds a failure
            if not (result.suspect and Call.objects.filter(pk=call.pk).open().exists()):
                return None
            # guard: only the first failure is held
            if delegation.get().held is None:  # a repeat of the failure does not start the polls afresh
                make_delegation_due(call.id, held={"error": storable(result.outcome.output)})
            return record(call, result.request, Delivery.Verdict.HELD)

    def on_interactions(self, call: Call, changes: Interactions) -> None:
        note_interactions(call, changes)

    def once_settled(self, call: Call, event: TerminalEvent) -> None:
        make_delegation_due(call.id)  # to tell the callee
