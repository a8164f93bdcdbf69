from uuid import UUID

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path
from django.utils.html import format_html
from django.utils.timesince import timesince
from django.views.decorators.http import require_POST

from sdk_bridge import jsontext
from sessions_app import engine
from sessions_app.models import Call, PendingCall

from .base import ReadOnlyAdmin


@admin.register(PendingCall)
class PendingCallAdmin(ReadOnlyAdmin):
    list_display = ["name", "kind", "state", "session", "asked", "age", "deadline", "decision"]
    fields = ["name", "kind", "state", "session", "asked", "age", "deadline"]
    ordering = ["deadline"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Call]:
        return Call.objects.open()

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(require_POST(self.decide))
        return [
            *(path(f"<uuid:id>/{verb}/", view, {"verb": verb}) for verb in ("approve", "deny")),
            *super().get_urls(),
        ]

    def decide(self, request: HttpRequest, id: UUID, verb: str) -> HttpResponse:
        if not request.user.has_perm(f"sessions_app.{verb}_call"):
            raise PermissionDenied
        try:
            (engine.approve if verb == "approve" else engine.deny)(id, actor=request.user.get_username())
        except engine.LayoverError as error:
            messages.warning(request, str(error))
        return redirect("admin:sessions_app_pendingcall_changelist")

    def asked(self, call: Call) -> str:
        return jsontext.as_text(call.arguments)

    def age(self, call: Call) -> str:
        return timesince(call.created_at)

    def decision(self, call: Call) -> str:
        buttons = '<button formaction="{0}/approve/">Approve</button> <button formaction="{0}/deny/">Deny</button>'
        return format_html(buttons, call.id) if call.kind == Call.Kind.PERMISSION else ""
