"""The base view of every route that needs a user: one with a permission, or the owner of a session."""

import re
from functools import partial
from typing import Any, ClassVar, TypeVar
from uuid import UUID

from django.db.models import Model
from rest_framework import exceptions, serializers
from rest_framework.authentication import BaseAuthentication
from rest_framework.request import Request

from sdk_bridge import jsontext
from sessions_app.agents import Refuse
from sessions_app.conf import options
from sessions_app.declarations import registry
from sessions_app.engine import limits
from sessions_app.engine.db import not_found
from sessions_app.models import Session
from sessions_app.web.scope import Rows, Scope, forget_scope, scope_of

from . import bodies
from .authentication import authenticators
from .base import JSONView, validated
from .serializers import shown

M = TypeVar("M", bound=Model)
NO_PARTS = re.compile(r"--.{1,70}--")  # only the closing boundary


class UserView(JSONView):
    needs: ClassVar[dict[str, str]]  # the permission for each method
    serves_owners: ClassVar[bool] = False  # owners need no permission for their own sessions
    is_site_wide: ClassVar[bool] = False  # it cannot be narrowed to some sessions
    body_limit: ClassVar[int] = bodies.MAX_BODY_BYTES

    parser_classes: Any = (bodies.Unread,)
    as_owner = False  # the user has access only as an owner, and is shown less

    def get_authenticators(self) -> list[BaseAuthentication]:
        return authenticators()

    def check_permissions(self, request: Request) -> None:
        if not (request.user and request.user.is_authenticated):
            sign_in = "Sign in, or send a valid token" if options().API_AUTHENTICATION else "Send a token"
            raise exceptions.NotAuthenticated(f"{sign_in}, as `Authorization: Bearer <key>`.")
        needed = self.needs.get("GET" if request.method == "HEAD" else str(request.method))
        self.as_owner = bool(needed and not self.has_permission(needed))
        if self.as_owner and not (self.serves_owners and _site_has_owners()):
            raise exceptions.PermissionDenied(f"This needs the permission sessions_app.{needed}.")
        if self.is_site_wide and scope_of(request).is_narrowed:
            raise exceptions.PermissionDenied("This is about every session, and you may see only some.")

    def check_again(self, row: Model | None = None) -> None:
        """Raise unless an open stream's credentials still hold, and still show its user as much of this row."""
        request, was_owner = self.request, self.as_owner
        authenticator = request.successful_authenticator
        found: Any = authenticator and authenticator.authenticate(request)
        if not found:
            raise exceptions.NotAuthenticated
        request.user = found[0]
        forget_scope(request)
        self.check_permissions(request)
        if row:
            self.row(type(row), row.pk)
        if self.as_owner and not was_owner:
            raise exceptions.PermissionDenied

    def has_permission(self, codename: str) -> bool:
        return self.request.user.has_perm(f"sessions_app.{codename}")

    def visible(self, rows: Rows) -> Rows:
        return (Scope.of_owner(self.request.user) if self.as_owner else scope_of(self.request)).narrow(rows)

    def row(self, model: type[M], key: UUID) -> M:
        """Fetch a row, or raise `NotFound`. A row that the user may not see is treated as one that does not exist."""
        rows = model._default_manager.filter(pk=key)
        if not (row := self.visible(rows).first()) and self.serves_owners and not self.as_owner:
            self.as_owner = True  # staff may own a session outside those that they look after
            row = self.visible(rows).first()
        if not row:
            raise not_found(model, key)
        return row

    def metadata_granted(self, agent_name: str, offer: Any) -> dict[str, Any]:
        """Return the metadata that `offer`, an agent's `serve_owners`, grants to a session of this user.

        An agent that is closed to the user gets the same refusal as one that does not exist.
        """
        try:
            granted = offer(self.request.user) if callable(offer) else offer
        except Refuse as refusal:
            raise exceptions.PermissionDenied(refusal.words) from None
        if not isinstance(granted, bool | dict | None):
            raise TypeError(f"`serve_owners` must return a dict, True or False, not {type(granted).__name__}.")
        if granted is None or granted is False:
            raise exceptions.PermissionDenied(f"No agent named {agent_name[:80]!r} is open to you.")
        return {} if granted is True else granted

    def check_still_served(self, session: Session) -> None:
        """Refuse an owner to whom `serve_owners` no longer grants the metadata of a session that they started.

        Tools trust that metadata, so a user who has left a tenant could otherwise go on in its name.
        """
        first = session.root or session
        if not (first.is_self_served and (agent := registry.find(first.agent))):
            return
        granted = limits.metadata(self.metadata_granted(agent.name, agent.serve_owners or agent.serve_chat))
        if not first.metadata.items() <= jsontext.loads_as_floats(jsontext.dumps(granted)).items():
            raise exceptions.PermissionDenied("Your access has changed since this session began. Start a new one.")

    def shown(self, serializer: type[serializers.Serializer[Any]], rows: Any) -> Any:
        """Serialize one row or a list of rows, with only what this user may see."""
        show = partial(shown, serializer, as_owner=self.as_owner)
        return list(map(show, rows)) if isinstance(rows, list) else show(rows)

    @property
    def actor(self) -> str:
        return self.request.user.get_username()

    def json(self) -> Any:
        """Parse the body. An empty one is an empty object, and so is the empty form that Django's test client sends."""
        is_multipart = self.request.content_type.startswith("multipart/")
        if is_multipart and self.body_limit > bodies.MAX_BODY_BYTES:
            raise bodies.BadBody(hint='Send JSON, with each file as {"name", "data"} in `attachments`, in base64.')
        text = bodies.read_text(self.request, self.body_limit).strip()
        return {} if not text or (is_multipart and NO_PARTS.fullmatch(text)) else bodies.parse(text, unique_keys=True)

    def fields(self, serializer_class: type[serializers.Serializer[Any]]) -> dict[str, Any]:
        self.refuse_query()
        return validated(serializer_class(data=self.json()))

    def refuse_query(self) -> None:
        """Refuse parameters in the URL of a POST, whose sender may believe that they count."""
        if name := next(iter(self.request.query_params), None):
            raise exceptions.ValidationError(f"The URL has the parameter {name[:64]!r}. Send fields as a JSON body.")

    def query(self, serializer_class: type[serializers.Serializer[Any]], prefix: str = "") -> dict[str, Any]:
        """Validate and return the query parameters. Those that start with `prefix` are left to the caller."""
        for name, values in self.request.query_params.lists():
            if len(values) > 1:
                raise exceptions.ValidationError(f"{name[:64]!r} can be given only once. Ask for each value by itself.")
        given = self.request.query_params.dict()
        given = {name: value for name, value in given.items() if not (prefix and name.startswith(prefix))}
        return validated(serializer_class(data=given), [f"{prefix}<key>"] if prefix else [])


def _site_has_owners() -> bool:
    """Whether any agent is served to owners, or any session has an owner.

    On a site with neither, a missing permission is a mistake, and gets a 403 instead of an empty list.
    """
    is_offered = any(agent.serve_owners or agent.serve_chat for agent in registry.declared())
    return is_offered or Session.objects.filter(owner__isnull=False).exists()
