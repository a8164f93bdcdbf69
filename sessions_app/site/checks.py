"""The standalone site's own system check."""

import os
from difflib import get_close_matches
from typing import Any

from django.core import checks

from sessions_app.conf import Options

KEYS = [*Options.model_fields, "ALLOWED_HOSTS", "HOME", "LOG_LEVEL", "SECRET_KEY", "TIME_ZONE"]


def check_variables(**kwargs: Any) -> list[checks.CheckMessage]:
    """Warn of LAYOVER_ environment variables that look like misspelt settings.

    Only near misses count, since others use the prefix too: Kubernetes sets LAYOVER_PORT for a service.
    """
    given = {name.removeprefix("LAYOVER_") for name in os.environ if name.startswith("LAYOVER_")}
    return [
        checks.Warning(f"LAYOVER_{key} is not read.", f"Did you mean LAYOVER_{meant}?", id="layover.W004")
        for key in sorted(given.difference(KEYS))
        for meant in get_close_matches(key.upper(), KEYS, n=1, cutoff=0.75)
    ]
