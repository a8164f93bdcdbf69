"""A callback view as the Django, DRF and Celery tutorials would have it."""

from celery import Celery
from django.shortcuts import get_object_or_404
from django.urls import path
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.response import Response

from .models import Outcome, Wait

app = Celery("textbook")
app.config_from_object("django.conf:settings", namespace="CELERY")


@app.task
def resume(wait_id):
    """Never run: only the intake is measured."""


class Callback(serializers.Serializer):
    callId = serializers.CharField()
    subagentName = serializers.CharField()
    event = serializers.DictField()


@api_view(["POST"])
def callback(request, token):
    wait = get_object_or_404(Wait, token=token)
    body = Callback(data=request.data)
    body.is_valid(raise_exception=True)
    _, created = Outcome.objects.get_or_create(wait=wait, defaults={"event": body.validated_data["event"]})
    if created:
        resume.delay(wait.pk)
    return Response({"ok": True}, 202)


urlpatterns = [path("eve/v1/callback/<str:token>", callback)]
