"""The OpenAPI document, and a page that shows it with no outside asset."""

import json
from importlib.resources import files

from django.http import HttpResponse
from django.template.loader import render_to_string
from django.urls import reverse
from rest_framework.request import Request
from rest_framework.response import Response

from .base import JSONView, NoSuchRoute

ASSETS = {"swagger-ui.css": "text/css", "swagger-ui-bundle.js": "text/javascript"}


class DocumentView(JSONView):
    def get(self, request: Request) -> Response:
        """It is generated ahead of time, since a generator here would follow the host's DRF settings."""
        document = json.loads(files(__package__).joinpath("openapi.json").read_text())
        prefix = reverse("layover:health").removesuffix("/healthz")
        return Response({**document, "servers": [{"url": prefix or "/"}]})


class ReferenceView(JSONView):
    def get(self, request: Request, asset: str = "") -> HttpResponse:
        if not asset:
            return HttpResponse(render_to_string("sessions_app/reference.html"))
        if asset not in ASSETS:
            raise NoSuchRoute
        folder = files("drf_spectacular_sidecar") / "static/drf_spectacular_sidecar/swagger-ui-dist"
        return HttpResponse(folder.joinpath(asset).read_bytes(), f"{ASSETS[asset]}; charset=utf-8")
