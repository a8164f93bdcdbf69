import os

from sessions_app.site.settings import *  # noqa: F403
from sessions_app.site.settings import INSTALLED_APPS

INSTALLED_APPS += ["cachalot"]
CACHES = {"default": {"BACKEND": f"{__package__}.cache.StallingCache", "LOCATION": os.environ["REDIS_URL"]}}
