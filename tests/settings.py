"""The standalone settings, in a scratch folder."""

import atexit
import os
import shutil
import tempfile

for name in [name for name in os.environ if name.startswith(("LAYOVER_", "COPILOT_"))]:
    del os.environ[name]
for name in ("DATABASE_URL", "REDIS_URL"):
    os.environ.pop(name, None)
os.environ["LAYOVER_HOME"] = SCRATCH = tempfile.mkdtemp(prefix="layover-tests-")
atexit.register(shutil.rmtree, SCRATCH, ignore_errors=True)

from sessions_app.site.settings import *  # noqa: E402, F403

DATABASES["default"]["OPTIONS"]["init_command"] += "; PRAGMA synchronous=OFF"  # noqa: F405
LAYOVER = {"PUBLIC_URL": "http://testserver", "WORKSPACES": f"{SCRATCH}/workspaces"}
WHITENOISE_AUTOREFRESH = True  # or each test client lists every static file
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
