from django.apps import AppConfig


class SiteConfig(AppConfig):
    """An app only so that `serve` and `demo` are commands here, and not in a host project."""

    name = "sessions_app.site"
    label = "layover_site"
