"""The OpenAPI document, and a page that shows it with no outside asset."""

import json
from importlib.resources import files

from django.http import HttpResponse
from django.template.loader import render_to_string
from django.urls import reverse
from rest_framework.request import Request
from rest_framework.response import Response

from .base import JSONView, NoSuchRoute

SWAGGER = files("drf_spectacular_sidecar") / "static/drf_spectacular_sidecar/swagger-ui-dist"
ASSETS = {
    "swagger-ui.css": (SWAGGER, "text/css"),
    "swagger-ui-bundle.js": (SWAGGER, "text/javascript"),
    "reference.js": (files(__package__), "text/javascript"),  # not inline, which a strict CSP would block
}


class DocumentView(JSONView):
    def get(self, request: Request) -> Response:
        """Serve the OpenAPI document.

        It is generated ahead of time, since a generator here would follow the host project's DRF settings.
        """
        document = json.loads(files(__package__).joinpath("openapi.json").read_text())
        prefix = reverse("layover:health").removesuffix("/healthz")
        return Response({**document, "servers": [{"url": prefix or "/"}]})


class ReferenceView(JSONView):
    def get(self, request: Request, asset: str = "") -> HttpResponse:
        if not asset:
            return HttpResponse(render_to_string("sessions_app/reference.html"))
        if asset not in ASSETS:
            raise NoSuchRoute
        folder, content_type = ASSETS[asset]
        return HttpResponse(folder.joinpath(asset).read_bytes(), f"{content_type}; charset=utf-8")
