"""Rows that move through states. Every change of a state is checked against the row's table of transitions."""

from typing import Any, ClassVar

from django.db import models
from django.db.models import Q


class IllegalTransition(Exception):
    pass


class Stateful(models.Model):
    TRANSITIONS: ClassVar[dict[str, set[str]]]  # for each state, those that may follow it
    state: Any

    class Meta:
        abstract = True

    @classmethod
    def can_move_to(cls, state: str) -> Q:
        """Return a filter for the rows that may move to this state, for updates that do not read the row first."""
        return Q(state__in=[before for before, following in cls.TRANSITIONS.items() if state in following])

    def move(self, state: str, **fields: Any) -> None:
        """Make one transition of the table, provided that the row is still in the state that was read."""
        # guard: a move names the state that it read
        row: Any = type(self)._default_manager.filter(pk=self.pk, state=self.state)  # type: ignore[misc]
        if state not in self.TRANSITIONS[self.state] or not row.update(state=state, **fields):
            raise IllegalTransition(f"{self._meta.verbose_name} {self.pk} cannot go from {self.state} to {state}.")
        vars(self).update(fields, state=state)
