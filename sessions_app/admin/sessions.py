from django.contrib import admin
from django.template.loader import render_to_string

from sessions_app.models import Session

from .base import ReadOnlyAdmin


@admin.register(Session)
class SessionAdmin(ReadOnlyAdmin):
    list_display = ["id", "agent", "protocol_version", "created_at"]
    list_select_related = ["runtime"]
    fields = ["agent", "protocol_version", "created_at", "history"]
    ordering = ["-created_at"]

    def history(self, session: Session) -> str:
        return render_to_string("admin/sessions_app/history.html", {"turns": session.turns.all()})
