from django.apps import AppConfig
from django.core import checks

from .checks import check_variables


class SiteConfig(AppConfig):
    """The standalone site's app, which keeps `serve`, `demo` and the check of variables out of host projects."""

    name = "sessions_app.site"
    label = "layover_site"

    def ready(self) -> None:
        checks.register(check_variables)
