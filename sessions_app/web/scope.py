"""The sessions that one user may see, and through them the rows of every other table."""

from operator import attrgetter
from typing import Any, Self, TypeVar

from django.core.exceptions import ImproperlyConfigured
from django.db.models import Exists, Model, OuterRef, QuerySet
from django.utils.module_loading import import_string

from sessions_app.conf import options
from sessions_app.models import (
    Delegation,
    Delivery,
    HungHandler,
    OutboundCallback,
    Peer,
    Runtime,
    Session,
    TerminalEvent,
)

Rows = TypeVar("Rows", bound=QuerySet[Any])
OUTSIDE = "Nothing was started, since you could not see such a session. Check its agent and its metadata."
# From a row to its session, for the tables that have no column `session`.
PATHS: dict[Any, str] = {
    Session: "pk",
    OutboundCallback: "turn__session_id",
    **dict.fromkeys([Delegation, Delivery, HungHandler, TerminalEvent], "call__session_id"),
}


class Scope:
    """A set of sessions that limits what a user may see. With no `sessions`, it is the whole site."""

    def __init__(self, sessions: QuerySet[Session] | None = None) -> None:
        self._sessions = sessions
        self._known: dict[object, bool] = {}

    @classmethod
    def of_staff(cls, user: Any) -> Self:
        """Return the scope that a user's permissions apply to, as `STAFF_SESSIONS` defines it."""
        if not (path := options().STAFF_SESSIONS):
            return cls()
        sessions = import_string(path)(user, Session.objects.all())
        if not (isinstance(sessions, QuerySet) and sessions.model is Session):
            raise ImproperlyConfigured(f"{path} must return a queryset of sessions, not {type(sessions).__name__}.")
        query = sessions.query
        return cls(sessions if query.has_filters() or query.combinator or query.is_sliced else None)

    @classmethod
    def of_owner(cls, user: Any) -> Self:
        return cls(Session.objects.filter(owner__isnull=False, owner=user.pk))

    @property
    def is_narrowed(self) -> bool:
        return self._sessions is not None

    def narrow(self, rows: Rows) -> Rows:
        """Keep the rows whose session is in this scope.

        Runtimes belong to the site, so all are kept. A remote agent's address may be a tenant's, so it is kept only if
        a session in the scope has called it.
        """
        model = rows.model._meta.concrete_model
        if self._sessions is None or model is Runtime:
            return rows
        if model is Peer:
            return rows.filter(Exists(self.narrow(Delegation.objects.filter(peer=OuterRef("pk")))))
        return rows.filter(**{f"{PATHS.get(model, 'session_id')}__in": self._sessions.values("pk")})

    def has(self, row: Model) -> bool:
        model: Any = row._meta.concrete_model
        if self._sessions is None or model in (Runtime, Peer):
            return self._sessions is None or self.narrow(model.objects.filter(pk=row.pk)).exists()
        if isinstance(row, Delivery) and not row.call_id:  # an event that no session has claimed
            return False
        session_id = attrgetter(PATHS.get(model, "session_id").replace("__", "."))(row)
        if session_id not in self._known:
            self._known[session_id] = self.narrow(Session.objects.filter(pk=session_id)).exists()
        return self._known[session_id]


def forget_scope(request: Any) -> None:
    """Have `scope_of` ask the host's function again."""
    vars(request).pop("layover_scope", None)


def scope_of(request: Any) -> Scope:
    """Return the staff scope of the request's user. It is cached, so the host's function runs once for a request."""
    if "layover_scope" not in vars(request):
        request.layover_scope = Scope.of_staff(request.user)
    scope: Scope = request.layover_scope
    return scope
