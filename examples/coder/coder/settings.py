import os
from pathlib import Path

from sessions_app.site.settings import *  # noqa: F403
from sessions_app.site.settings import INSTALLED_APPS, LAYOVER

BASE_DIR = Path(__file__).resolve().parent.parent
DATA_DIR = Path(os.environ.get("LAYOVER_HOME") or ".layover").expanduser().absolute()
REPOSITORY = BASE_DIR / "repository"
CHECKOUTS = DATA_DIR / "checkouts"

INSTALLED_APPS += ["coder"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

LAYOVER.setdefault("WORKSPACES", str(DATA_DIR / "workspaces"))
