"""The same view on DBOS: the token is a workflow's id, and `send` keeps the event until that workflow reads it."""

import os

from dbos import DBOS
from django.urls import path
from rest_framework.decorators import api_view
from rest_framework.response import Response

from .textbook.urls import Callback

DBOS(config={"name": "peer", "system_database_url": os.environ["DATABASE_URL"], "log_level": "ERROR"})
DBOS.launch()


@api_view(["POST"])
def callback(request, token):
    body = Callback(data=request.data)
    body.is_valid(raise_exception=True)
    DBOS.send(token, body.validated_data["event"], idempotency_key=body.validated_data["callId"])
    return Response({"ok": True}, 202)


urlpatterns = [path("eve/v1/callback/<str:token>", callback)]
