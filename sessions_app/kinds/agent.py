"""A call of an agent that is one of another agent's tools. It runs as a child session, which has one turn.

The end of that turn settles the call (`engine/turns.py`). Any other end of the call cancels the turn.
"""

from django.utils import timezone

from sessions_app.declarations.waits import LONGEST
from sessions_app.engine import limits
from sessions_app.engine.calls.kind import CallKind, CallWords
from sessions_app.engine.calls.settle import settle
from sessions_app.engine.errors import InvalidInput
from sessions_app.engine.sessions import cancel, insert_session
from sessions_app.models import Call, Session, TerminalEvent, Turn

MAX_CHILDREN = 20  # of one session, at work at once
MAX_DESCENDANTS = 200  # of one tree, at work at once. Parents that start children at the same moment can overshoot it.


class AgentWords(CallWords):
    label, output_label, opening = "Agent", "Answer", "is given a task"

    def why(self, call: Call) -> str:
        return f"It waits for the agent {call.name}, in a child session."


class AgentKind(CallKind):
    name, words = "agent", AgentWords()
    starts_at_once = True

    def default_seconds(self) -> float:
        return LONGEST.total_seconds()  # the child's own waits have deadlines, which this must not cut short

    def on_open(self, call: Call) -> None:
        parent, prompt = call.turn.session, call.arguments["message"]
        try:
            limits.check_prompt(prompt)
            _check_room(parent)
        except InvalidInput as refusal:
            settle(call, TerminalEvent.Source.AGENT, ok=False, output=f"{call.name} was not started. {refusal}")
        else:
            child = Session(
                agent=call.name,
                owner_id=parent.owner_id,
                metadata=parent.metadata,
                parent_call=call,
                parent=parent,
                root_id=parent.root_id or parent.id,
                # A turn's children are those made since it began, perhaps on a worker whose clock is ahead of ours.
                created_at=max(timezone.now(), parent.created_at, call.turn.started_at or parent.created_at),
            )
            insert_session(child, prompt)

    def once_settled(self, call: Call, event: TerminalEvent) -> None:
        if turn := Turn.objects.filter(session__parent_call=call.id).open().first():
            cancel(turn.session_id, actor=event.actor)


def _check_room(parent: Session) -> None:
    if parent.depth >= limits.MAX_DEPTH:
        raise InvalidInput(f"Agents can be nested only {limits.MAX_DEPTH} deep. Do the task yourself.")
    at_work = Session.objects.filter(turns__state__in=Turn.OPEN_STATES)
    if at_work.filter(parent=parent).count() >= MAX_CHILDREN:
        raise InvalidInput(f"Only {MAX_CHILDREN} agents can work for you at once. Call it again in a later step.")
    if at_work.filter(root=parent.root_id or parent.id).count() >= MAX_DESCENDANTS:
        raise InvalidInput(f"Only {MAX_DESCENDANTS} agents can work on one task at once. Call it again later.")
