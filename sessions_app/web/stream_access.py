"""Checking again, while a stream is open, that its user may still read it."""

import time
from collections.abc import Callable

from django.contrib import auth
from django.core.exceptions import PermissionDenied
from django.db import InterfaceError, OperationalError, connection
from django.db.models import Model
from django.http import Http404, HttpRequest
from rest_framework.exceptions import APIException

from sessions_app.engine.errors import NotFound
from sessions_app.logs import logger
from sessions_app.redaction import safe_traceback

RECHECK_SECONDS = 30.0
LOST = "You have been signed out, or may no longer read this."


class Access:
    """The periodic check that a stream's user may still read it.

    `authorize` raises if the request, with its user reloaded, would be refused.
    """

    def __init__(self, request: HttpRequest, authorize: Callable[[], object]) -> None:
        self._request, self._authorize = request, authorize
        self._checked_at = time.monotonic()

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._checked_at >= RECHECK_SECONDS

    def still_holds(self) -> bool:
        """Check the user's access again, and return whether the stream may go on.

        While the database is down it may, and the check stays due. Any other failure ends the stream.
        """
        try:
            _reload_user(self._request)
            self._authorize()
        except (OperationalError, InterfaceError):
            connection.close()
            return True
        except (PermissionDenied, APIException, Http404, NotFound):
            return False
        except Exception as error:
            logger.error("A stream's access could not be checked:\n%s", safe_traceback(error))
            return False
        self._checked_at = time.monotonic()
        return True


def _reload_user(request: HttpRequest) -> None:
    """Drop what the request has cached of its login and of its user. Raises `PermissionDenied`."""
    if auth.SESSION_KEY in (session := getattr(request, "session", {})):
        request.session = type(request.session)(request.session.session_key)
        try:
            is_signed_in = auth.get_user(request).is_authenticated
        finally:
            request.session = session  # type: ignore[assignment]
        if not is_signed_in:
            raise PermissionDenied
    if isinstance(request.user, Model):
        if not ((user := auth.get_user_model()._default_manager.filter(pk=request.user.pk).first()) and user.is_active):
            raise PermissionDenied
        request.user = user
