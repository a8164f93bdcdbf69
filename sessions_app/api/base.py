"""The base view and the input validation of Layover's API. Neither depends on the host project's DRF settings."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.core.exceptions import TooManyFieldsSent
from django.db import InterfaceError, OperationalError, transaction
from rest_framework import exceptions, serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.settings import api_settings
from rest_framework.views import APIView

from sessions_app import engine
from sessions_app.engine.db import is_lock_timeout
from sessions_app.lock_waits import will_retry
from sessions_app.logs import logger
from sessions_app.redaction import safe_traceback
from sessions_app.web.event_streams import TooManyStreams
from sessions_app.web.locked_requests import retried_while_locked

from . import bodies

REFUSALS: dict[type[Exception], tuple[int, str]] = {
    TooManyFieldsSent: (400, "invalid"),
    engine.InvalidInput: (400, "invalid"),
    engine.NotFound: (404, "not_found"),
    engine.Conflict: (409, "conflict"),
}


class NoSuchRoute(exceptions.NotFound):
    default_detail = "There is nothing at this address."


class JSONView(APIView):
    """A view with no authentication that answers in JSON, whatever the request accepts and whatever goes wrong."""

    authentication_classes: Any = ()
    permission_classes: Any = ()
    throttle_classes = ()
    parser_classes = ()
    renderer_classes = (bodies.ExactJSONRenderer,)
    versioning_class = None
    metadata_class = None
    schema = None  # out of the host's own API document

    @classmethod
    def as_view(cls, **initkwargs: Any) -> Any:
        """Make the view, exempt from login and from ATOMIC_REQUESTS, and retried after a lock timeout.

        It has no transaction because a 2xx must follow the commit, and a refusal's record must survive.
        """
        return login_not_required(transaction.non_atomic_requests(retried_while_locked(super().as_view(**initkwargs))))

    def perform_content_negotiation(self, request: Request, force: bool = False) -> tuple[Any, str]:
        return bodies.ExactJSONRenderer(), bodies.ExactJSONRenderer.media_type

    def get_exception_handler(self) -> Callable[..., Response]:
        return lambda error, context: self._error_response(error)

    def refusal(self, status: int, code: str, message: str) -> Response:
        return Response({"ok": False, "code": code, "error": message}, status)

    def hint_for(self, error: exceptions.APIException) -> str:
        """Return a hint on how to correct the request, where the error's own text does not say."""
        if isinstance(error, exceptions.MethodNotAllowed):
            return f"Use {' or '.join(each for each in self.allowed_methods if each not in ('HEAD', 'OPTIONS'))}."
        return error.hint if isinstance(error, bodies.BadBody) else ""

    def _error_response(self, error: Exception) -> Response:
        if is_lock_timeout(error) and will_retry():
            raise error
        if type(error) in REFUSALS:
            return self.refusal(*REFUSALS[type(error)], str(error))
        if isinstance(error, exceptions.ValidationError):
            return self.refusal(400, "invalid", " ".join(sentences(error.detail)))
        if isinstance(error, exceptions.APIException):
            response = self.refusal(error.status_code, str(error.get_codes()), str(error.detail))
            if hint := self.hint_for(error):
                response.data["hint"] = hint
            if challenge := getattr(error, "auth_header", None):
                response["WWW-Authenticate"] = challenge
            return response
        if isinstance(error, TooManyStreams):
            response = self.refusal(503, "too_many_streams", str(error))
            response["Retry-After"] = "5"
            return response
        if isinstance(error, OperationalError | InterfaceError):
            cause = "Another transaction holds the session" if is_lock_timeout(error) else "The database is unavailable"
            logger.error("%s: %s", cause, error)
            response = self.refusal(503, "unavailable", f"{cause}. Try again.")
            response["Retry-After"] = "1"
            return response
        logger.error("%s failed:\n%s", type(self).__name__, safe_traceback(error))
        return self.refusal(500, "internal", "Something went wrong on the server. Its log has the cause.")


class NowhereView(JSONView):
    """A JSON 404, so that a mistyped id gets an error of the usual shape, and not the host project's 404 page."""

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        raise NoSuchRoute


def validated(serializer: serializers.Serializer[Any], other_fields: Iterable[str] = ()) -> dict[str, Any]:
    """Return the serializer's data, or raise a `ValidationError` that names a wrong or an unknown field."""
    refuse_unknown(serializer.initial_data, [*serializer.fields, *other_fields])
    serializer.is_valid(raise_exception=True)
    return dict(serializer.validated_data)


def refuse_unknown(given: Any, known: Collection[str]) -> None:
    """Refuse a field that is not known. If `"approved": false` were ignored, it would approve."""
    if isinstance(given, dict) and (unknown := given.keys() - set(known)):
        fields = f"The fields are: {', '.join(known)}." if known else "This route takes none."
        raise exceptions.ValidationError(f"Unknown field {min(unknown)[:64]!r}. {fields}")


def sentences(detail: Any, field: str = "") -> list[str]:
    if isinstance(detail, dict):
        return [sentence for name, inner in detail.items() for sentence in sentences(inner, _path(field, name))]
    if isinstance(detail, list):
        return [sentence for inner in detail for sentence in sentences(inner, field)]
    return [f"{field}: {detail}" if field else str(detail)]


def _path(field: str, name: object) -> str:
    return field if name == api_settings.NON_FIELD_ERRORS_KEY else f"{field}.{name}" if field else str(name)
