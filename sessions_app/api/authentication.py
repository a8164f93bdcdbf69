"""Authentication of API requests, by a DRF token or by the host project's own classes."""

from typing import Any

from django.apps import apps
from django.utils.module_loading import import_string
from rest_framework import exceptions
from rest_framework.authentication import BaseAuthentication, TokenAuthentication
from rest_framework.request import Request

from sessions_app.conf import options


class BearerAuthentication(TokenAuthentication):
    keyword = "Bearer"

    def authenticate(self, request: Request) -> Any:
        try:
            return super().authenticate(request)
        except exceptions.AuthenticationFailed:
            if options().API_AUTHENTICATION:  # it may be a bearer token of the host's, such as a JWT
                return None
            raise

    def authenticate_credentials(self, key: str) -> Any:
        if not apps.is_installed("rest_framework.authtoken"):
            raise exceptions.AuthenticationFailed(
                "This site takes no tokens: rest_framework.authtoken is not installed."
            )
        if not key.isprintable():  # PostgreSQL refuses to look for a NUL
            raise exceptions.AuthenticationFailed("Invalid token.")
        return super().authenticate_credentials(key)


def authenticators() -> list[BaseAuthentication]:
    return [BearerAuthentication(), *(import_string(path)() for path in options().API_AUTHENTICATION)]
