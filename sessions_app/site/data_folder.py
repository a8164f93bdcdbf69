"""The folder that holds the standalone site's database and secret key."""

import secrets
from pathlib import Path

from filelock import FileLock

from sessions_app.conf import home_path


def home_folder() -> Path:
    home = home_path()
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    return home


def kept_secret(name: str, random_bytes: int = 50) -> str:
    """Return the secret in this file of the data folder, and generate it on first use."""
    path = home_folder() / name
    with FileLock(home_folder() / ".lock"):
        path.touch(mode=0o600)
        if not path.read_text():
            path.write_text(secrets.token_urlsafe(random_bytes))
        return path.read_text().strip()
