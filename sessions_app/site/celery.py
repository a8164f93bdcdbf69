import os

from celery import Celery, signals

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "sessions_app.site.settings")

app = Celery("layover")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()  # for the threads that serve requests


@signals.setup_logging.connect
def keep_django_logging(**kwargs: object) -> None:
    """With a receiver here, Celery leaves the LOGGING setting in charge."""
