from django.contrib import admin

from sessions_app.models import Runtime

from .base import ReadOnlyAdmin


@admin.register(Runtime)
class RuntimeAdmin(ReadOnlyAdmin):
    list_display = [
        "cli_version",
        "reported_protocol",
        "negotiated_protocol",
        "refusal",
        "worker",
        "started_at",
    ]
