from django.apps import AppConfig
from django.core import checks

from .checks import check_variables


class SiteConfig(AppConfig):
    """An app so that `serve`, `demo` and the check of variables exist here, and not in a host project."""

    name = "sessions_app.site"
    label = "layover_site"

    def ready(self) -> None:
        checks.register(check_variables)
