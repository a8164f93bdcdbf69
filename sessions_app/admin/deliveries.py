from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from sessions_app.models import Delivery, RejectedEvent

from .base import ReadOnlyAdmin


@admin.register(RejectedEvent)
class RejectedEventAdmin(ReadOnlyAdmin):
    list_display = ["received_at", "call", "status", "reason"]
    fields = ["received_at", "call", "status", "reason", "body"]
    ordering = ["-id"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[RejectedEvent]:
        return RejectedEvent.objects.filter(verdict=Delivery.Verdict.REJECTED)
