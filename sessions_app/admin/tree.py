"""The tree of a session's parents and children, and the descendant that holds it up."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from django.db.models import Q

from sessions_app.models import Call, Session, Turn
from sessions_app.web.scope import Scope

from .why import urgency, why_session

ENDED_SHOWN = 100  # the newest; every session that is at work is shown


@dataclass
class Node:
    session: Session
    turn: Turn | None  # a child session's only turn, and None for the root
    children: list["Node"] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)  # its open calls, without those that its children answer

    def below(self) -> Iterator["Node"]:
        for child in self.children:
            yield child
            yield from child.below()

    @property
    def is_leaf_at_work(self) -> bool:
        """Whether the session has an open turn that waits for something other than its children."""
        waits_for_child = any(child.turn and not child.turn.ended_at for child in self.children)
        return bool(self.turn and not self.turn.ended_at and (self.calls or not waits_for_child))


def facts_of_tree(session: Session) -> list[Any]:
    """Return values that change whenever what the page shows of the tree's other sessions does."""
    at_work = _turns(session).open()
    of_calls = "session__calls__state", "session__calls__deadline", "session__parent_call__deadline"
    return list(at_work.values_list("pk", "state", "session__fence", "session__due_at", *of_calls))


def tree_of(scope: Scope, session: Session, open_calls: Any) -> dict[str, Any]:
    """Build the context for a session's tree, or {} if the tree has no child session.

    `open_calls` selects the open calls of every session, with all that is needed to say why they wait.
    """
    turns = scope.narrow(_turns(session)).select_related("session").defer("output", "output_schema")
    if not (newest := list(turns.order_by("-created_at").values_list("pk", flat=True)[:ENDED_SHOWN])):
        return {}
    shown = Q(pk__in=newest) | Q(ended_at=None) | Q(session__in=_with_ancestors(session))
    nodes = {turn.session_id: Node(turn.session, turn) for turn in turns.filter(shown).order_by("created_at")}
    if scope.has(root := session.root or session):
        nodes[root.pk] = Node(root, None)
    top = nodes.get(root.pk) or nodes[session.pk]
    for node in nodes.values():
        if node.session.parent_id in nodes:
            nodes[node.session.parent_id].children.append(node)
    for call in open_calls.filter(session__in=[node.session.pk for node in nodes[session.pk].below()], child=None):
        nodes[call.session_id].calls.append(call)
    return {"tree": top, **_blocking_leaf(nodes[session.pk])}


def _blocking_leaf(node: Node) -> dict[str, Any]:
    leaves = [each for each in node.below() if each.is_leaf_at_work]
    waiting = sorted((each for each in leaves if each.calls), key=lambda each: min(map(urgency, each.calls)))
    if not (leaf := next(iter(waiting or leaves), None)) or not leaf.turn:
        return {}
    call = min(leaf.calls, key=urgency, default=None)
    why = why_session(leaf.session, leaf.turn, leaf.calls)
    return {
        "leaf": {
            "row": call or leaf.session,
            "call": call,
            "session": leaf.session,
            "why": why,
            "others": len(leaves) - 1,
        }
    }


def _turns(session: Session) -> Any:
    return Turn.objects.filter(session__root=session.root_id or session.id).order_by("created_at")


def _with_ancestors(session: Session) -> list[UUID]:
    return [session.pk, *(_with_ancestors(session.parent) if session.parent else ())]
