import logging
from importlib import import_module
from importlib.util import find_spec

from django.apps import AppConfig
from django.core import checks

from .declarations.host_checks import check_console
from .declarations.system_checks import check_configuration
from .redaction import HideTokens

# The loggers through which Django, its servers and httpx name a request.
REQUEST_LOGGERS = (
    "django.request",
    "django.server",
    "django.security.DisallowedHost",
    "django.security.csrf",
    "django.channels.server",
    "gunicorn.access",
    "uvicorn.access",
    "httpx",
)


class LayoverConfig(AppConfig):
    name = "sessions_app"
    verbose_name = "Layover"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        checks.register(check_configuration, "layover")
        checks.register(check_console, "layover", checks.Tags.urls)
        for name in REQUEST_LOGGERS:
            logging.getLogger(name).addFilter(HideTokens())
        import_module("sessions_app.tasks")  # a host's Celery app need not discover them
        if find_spec("sentry_sdk"):
            import_module("sessions_app.sentry").install()
