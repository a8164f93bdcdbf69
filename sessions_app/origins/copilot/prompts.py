"""The words in which a turn's prompt goes to the model."""

from collections.abc import Sequence
from itertools import takewhile

from django.db.models import Exists, OuterRef

from sessions_app.declarations import registry
from sessions_app.engine import files
from sessions_app.models import EventBatch, Session, Turn

MOST_RETOLD = 3
STOPPED = (
    "\n\n[The user stopped your reply to the message above. Act on it only as far as their next message asks. "
    "That follows.]\n\n"
)


def prompt_of(turn: Turn, session: Session) -> str:
    """Return the prompt with its files, after any that a chat's user has just stopped.

    A turn that is cancelled in its first step leaves no checkpoint. But its prompt is still on that user's screen,
    and their next message may well refer to it.
    """
    is_chat = session.is_self_served and (agent := registry.find(session.agent)) and agent.serve_chat
    stopped = _stopped_before(turn) if is_chat and turn.number > 1 else []
    return STOPPED.join([*filter(None, map(_with_files, stopped)), _with_files(turn)])


def _stopped_before(turn: Turn) -> Sequence[Turn]:
    """Return the turns just before this one that were cancelled before any checkpoint.

    A turn that failed ends the search, since what it was told may be why it failed.
    """
    earlier = Turn.objects.filter(session=turn.session_id, number__lt=turn.number).exclude(replaced=Turn.Replaced.TURN)
    is_known = Exists(EventBatch.objects.filter(session=turn.session_id, turn=OuterRef("pk"), is_kept=True))
    latest = earlier.annotate(is_known=is_known).defer("output").order_by("-number")[:MOST_RETOLD]
    return list(takewhile(lambda each: each.state == Turn.State.CANCELLED and not each.is_known, latest))[::-1]


def _with_files(turn: Turn) -> str:
    attached = turn.attachments.defer(None).defer("content") if getattr(turn, "has_files", True) else ()
    return f"{turn.prompt}{files.words_for(attached)}"
