"""The `watched` origin: sessions on a headless Copilot server.

Prompts, aborts and results are only stored here. The server's watcher sends them.
"""

from django.db.models import Exists, OuterRef, Value
from django.db.models.functions import Greatest, Least

from sessions_app.engine.calls.kind import KINDS, CallKind
from sessions_app.engine.calls.origin import Origin
from sessions_app.engine.calls.settle import settle
from sessions_app.engine.db import Statement, lock_session, on_row
from sessions_app.engine.errors import Conflict
from sessions_app.models import Call, Session, TerminalEvent, Turn, in_seconds

from .kinds import RecordedPermission, RecordedTool, SteeredPermission
from .models import RUNTIME_LIMIT, WatchedCall, WatchedSession, watch_of
from .words import WatchedWords

MARK_TO_SEND = "UPDATE sessions_app_watchedsession SET due_at = {now} WHERE session_id = %s"
CLIENT_HAS_LEFT = (
    "no client has this session loaded, so the model might never hear that the tool ran. "
    "It can be approved once its client program has resumed it with its pending work."
)


class WatchedOrigin(Origin):
    name, words = "watched", WatchedWords()

    def refusal(self, session: Session, verb: str, turn: Turn | None = None) -> str:
        match verb:
            case "attach":
                return f"{session} is a watched session, whose prompts take no attachments from here."
            case "retry":
                return "A turn of a watched session cannot be retried. Send its prompt again instead."
        watch = watch_of(session.pk)
        if turn and not watch.needs_abort(turn):
            return ""
        return watch.server.refusal or (
            f"The server {session.agent} no longer has this session." * (watch.presence == "gone")
        )

    def take_prompt(self, session: Session) -> None:
        lock_session(session.id)  # guard: a watched session's prompt takes the lock
        watch_of(session.pk).mark_to_send()

    def defers_cancel(self, turn: Turn, actor: str) -> bool:
        """Have the server abort a turn that is at work there. It ends when the server says so."""
        if not (watch := watch_of(turn.session_id)).needs_abort(turn):
            return False
        for call in turn.calls.filter(watched__mode=WatchedCall.Mode.SERVED).open():  # so that no handler starts
            settle(call, TerminalEvent.Source.CANCEL, ok=False, actor=actor)
        watch.mark_to_send(aborts={**watch.aborts, str(turn.id): {"actor": actor, "is_sent": False}})
        return True

    def kind_of(self, call: Call) -> CallKind:
        if call.watched.is_served:
            return KINDS[call.kind]
        if call.watched.mode == WatchedCall.Mode.STEERED:
            return SteeredPermission()
        return RecordedPermission() if call.is_approval else RecordedTool()

    def prepare_call(self, call: Call) -> None:
        """Mark the call as served, and end it when the runtime stops waiting for its request."""
        same = WatchedCall.objects.filter(call__session=call.session_id, call__request_id=call.request_id)
        asked_at = same.filter(call__is_superseded=False).values_list("asked_at", flat=True).first()
        fields = {"mode": WatchedCall.Mode.SERVED, "asked_at": asked_at}
        call.watched = WatchedCall.objects.update_or_create(call_id=call.pk, defaults=fields)[0]
        if asked_at:  # the server's clock may be off, so a little time is always left
            call.deadline = Least(call.deadline, Greatest(Value(asked_at + RUNTIME_LIMIT), in_seconds(60)))

    def check_decision(self, call: Call, *, ok: bool) -> None:
        is_ours = call.is_open and call.is_approval and call.watched.is_served
        if ok and is_ours and not watch_of(call.session_id).is_loaded:
            raise Conflict(f"Nothing was changed: {CLIENT_HAS_LEFT}")

    def is_decided(self, call: Call) -> bool:
        return bool(call.watched.decision)

    def can_extend(self, call: Call) -> bool:
        return super().can_extend(call) and not call.watched.asked_at

    def settling(self, call: Call) -> list[Statement]:
        return super().settling(call) + [on_row(MARK_TO_SEND, call.session_id)] * call.watched.is_served

    def prune(self) -> None:
        """Forget the pruned sessions that their server has deleted too, since nothing can bring them back."""
        WatchedSession.objects.filter(~Exists(Session.objects.filter(pk=OuterRef("session"))), presence="gone").delete()
