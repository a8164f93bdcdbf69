from rest_framework.request import Request
from rest_framework.response import Response

from sessions_app.models import Session

from .base import JSONView


class HealthView(JSONView):
    def get(self, request: Request) -> Response:
        Session.objects.exists()  # raises unless the database answers
        return Response({"ok": True})
