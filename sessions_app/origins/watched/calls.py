"""Storing a watched turn's calls from its server's events. The caller holds the session's lock."""

from datetime import datetime
from typing import Any

from sdk_bridge.copilot.events import NO_REASON, PermissionRequest, ToolRequest, ToolUse
from sdk_bridge.copilot.watch.events import PermissionEnded, ToolEnded, what_is_asked
from sdk_bridge.jsontext import well_formed
from sessions_app.engine import log
from sessions_app.engine.calls.create import insert_call, new_call
from sessions_app.engine.calls.plan import CallPlan
from sessions_app.engine.calls.settle import settle
from sessions_app.models import Call, CallQuerySet, Entry, TerminalEvent, Turn, printable

from .models import WatchedCall, WatchedServer

Source = TerminalEvent.Source
Mode, Sending = WatchedCall.Mode, WatchedCall.Sending


class WatchedCalls:
    """The calls of one watched turn, with a method for each event that opens or ends one."""

    def __init__(self, turn: Turn, server: WatchedServer) -> None:
        self._turn, self._server = turn, server

    def unfinished(self) -> CallQuerySet:
        """Select the calls that the runtime has not ended. A served call among them may already be settled."""
        return Call.objects.filter(
            turn=self._turn, handed_over_at=None, parent=None, is_superseded=False
        ).select_related("watched")

    def holds_up_turn(self) -> bool:
        """Whether the turn waits for a client's answer."""
        calls = self.unfinished()
        return calls.exclude(kind=Call.Kind.TOOL, watched__mode=Mode.RECORDED, watched__asked_at=None).exists()

    def start_tool(self, started: ToolUse, event_id: str, at: datetime) -> None:
        if not self._uses(started.tool_call_id):  # loading a session starts its unfinished calls again
            self._create(Call.Kind.TOOL, event_id, started.tool_call_id, started.name, started.arguments, at)

    def ask_tool(self, request: ToolRequest, at: datetime) -> None:
        """Record that the server has asked its clients to run a tool.

        The request's arguments replace the model's, since a hook of the client program may have changed them.
        """
        uses = self._uses(request.tool_call_id)
        call = next((use for use in uses if use.request_id == printable(request.id) or not use.watched.asked_at), None)
        call = call or self._create(Call.Kind.TOOL, request.id, request.tool_call_id, request.name, {}, at)
        if not call.watched.asked_at:
            Call.objects.filter(pk=call.pk).update(request_id=printable(request.id), arguments=request.arguments)
            call.watched.write(asked_at=at)

    def end_tool(self, ended: ToolEnded, at: datetime) -> bool:
        """Settle the calls of a tool's use. Returns False if it has none."""
        uses = self._uses(ended.tool_call_id)
        for call in (use for use in uses if use.request_id == uses[0].request_id):
            if call.is_approval:  # of a served tool, and nobody has decided it
                self._finish(call, at, Source.CANCEL, ok=False)
            else:
                self._finish(call, at, Source.SERVER, ok=ended.ok, output=ended.output)
        return bool(uses)

    def ask_permission(self, request: PermissionRequest, at: datetime) -> None:
        if self._turn.calls.filter(kind=Call.Kind.PERMISSION, request_id=printable(request.id), is_superseded=False):
            return
        use = next(iter(self._uses(request.tool_call_id)), None)
        name = use.name if use else str(request.details.get("toolName") or request.kind)  # it may precede its use
        is_builtin = request.kind not in ("custom-tool", "mcp")
        arguments = what_is_asked(request)
        self._create(Call.Kind.PERMISSION, request.id, request.tool_call_id, name, arguments, at, is_builtin)

    def end_permission(self, ended: PermissionEnded, at: datetime, actor: str) -> None:
        """Settle a permission as the server's event says. `actor` is whoever has aborted the turn."""
        for call in self.unfinished().filter(kind=Call.Kind.PERMISSION, request_id=printable(ended.request_id)):
            decision = call.watched.decision
            if ended.approved is None:
                self._finish(call, at, Source.CANCEL, ok=False, actor=actor)
            elif call.watched.sending == Sending.SENT and _matches_decision(decision, ended):
                self._finish(call, at, Source.OPERATOR, **decision)
            else:
                self._finish(call, at, Source.SERVER, ok=ended.approved, output=ended.reason or None)

    def cancel_all(self, at: datetime, actor: str) -> None:
        """Cancel the turn's open calls. They stay unfinished, since the client program may yet resume them."""
        for call in self.unfinished():
            self._settle(call, at, Source.CANCEL, ok=False, actor=actor)

    def move_to(self, turn: Turn) -> None:
        """Move the unfinished calls to the next turn, for a sub-agent that is still at work."""
        for number, call in enumerate(list(self._turn.calls.filter(handed_over_at=None)), 1):
            Call.objects.filter(pk=call.pk).update(turn=turn, number=number)
            log.append(Entry.of(turn, Entry.Kind.CALL_OPENED, call=call, created_at=call.created_at))

    def note_ended(self, at: datetime) -> None:
        """Record that the runtime has ended all of the turn's calls."""
        self.unfinished().update(handed_over_at=at)

    def unfinished_uses(self) -> list[ToolUse]:
        return [ToolUse(call.tool_call_id, call.name, call.arguments) for call in self.unfinished() if _is_use(call)]

    def _uses(self, tool_call_id: str) -> list[Call]:
        return list(filter(_is_use, self.unfinished().filter(tool_call_id=tool_call_id)))

    def _create(
        self, kind: str, request_id: str, call_id: str, name: str, arguments: Any, at: datetime, builtin: bool = False
    ) -> Call:
        plan = CallPlan(kind, printable(request_id), call_id, name, arguments, builtin=builtin)
        insert_call(call := new_call(self._turn, plan, created_at=at))
        WatchedCall.objects.create(
            call=call, mode=mode_of_permissions(self._server) if call.is_approval else Mode.RECORDED
        )
        return call

    def _finish(self, call: Call, at: datetime, source: Source, **outcome: Any) -> None:
        self._settle(call, at, source, **outcome)
        Call.objects.filter(pk=call.pk).update(handed_over_at=at)

    def _settle(self, call: Call, at: datetime, source: Source, **outcome: Any) -> None:
        was_open = call.is_open and settle(call, source, at=at, **outcome)
        if (watched := call.watched).is_served:
            is_lost = (call.started_at or not was_open) and not call.is_approval and watched.sending != Sending.SENT
        else:
            is_lost = watched.decision and source != Source.OPERATOR
        if is_lost:
            watched.write(sending=Sending.LOST)


def _matches_decision(decision: dict[str, Any], ended: PermissionEnded) -> bool:
    """Whether a permission's outcome matches the operator's decision.

    The event does not say whose answer it was. Only a denial's reason can tell apart two answers that agree.
    """
    reason = well_formed(decision["output"] or NO_REASON)
    return bool(decision["ok"] == ended.approved and (ended.approved or ended.reason in ("", reason)))


def _is_use(call: Call) -> bool:
    """Whether a call stands for the model's use of a tool.

    A served tool's own approval does, and a permission that the runtime asks for does not.
    """
    return call.watched.is_served or not call.is_approval


def mode_of_permissions(server: WatchedServer) -> str:
    return Mode.STEERED if server.takes_answers else Mode.RECORDED
