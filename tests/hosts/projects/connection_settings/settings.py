import os

from sessions_app.site.settings import *  # noqa: F403
from sessions_app.site.settings import DATABASES

if os.environ.get("DJANGOS_POOL"):
    DATABASES["default"] |= {"CONN_MAX_AGE": 0, "OPTIONS": {"pool": True}}
    CELERY_DB_REUSE_MAX = None  # Celery's default, with which each task gives its connection back
