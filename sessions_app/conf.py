"""The `LAYOVER` setting."""

import os
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver
from platformdirs import user_data_path
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError

DAY = 24 * 3600.0
TAKES_ASYNC = "layover.async"  # in a WSGI environment whose server can send an asynchronous body


def _split(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_split)]
Seconds = Annotated[float, Field(gt=0, le=3650 * DAY)]


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True)

    AGENTS: Names = ()
    PUBLIC_URL: str = Field("", pattern=r"^(https?://[^/\s?#]+[^\s?#]*)?$")
    COPILOT_CLI_PATH: str = Field(default_factory=lambda: os.environ.get("COPILOT_CLI_PATH", ""))
    GITHUB_TOKEN: str = Field(default_factory=lambda: os.environ.get("COPILOT_GITHUB_TOKEN", ""), repr=False)
    WORKSPACES: Path = user_data_path("layover") / "workspaces"
    CALLBACK_HOSTS: Names = ()
    API_AUTHENTICATION: Names = ()
    STAFF_SESSIONS: str = ""
    STREAM_REDIS_URL: str = Field("", pattern=r"^((rediss?|unix)://.+)?$", repr=False)
    WSGI_STREAMS: NonNegativeInt | None = None
    QUEUE: str = ""
    TOOL_QUEUE: str = ""
    WORKER_CONNECTIONS: PositiveInt = 6
    LEASE_SECONDS: Seconds = 20
    SWEEP_SECONDS: Seconds = 2
    INACTIVITY_SECONDS: Seconds = 300
    OUTAGE_SECONDS: Seconds = 3600
    UNDECLARED_SECONDS: Seconds = 3600
    SHUTDOWN_SECONDS: Seconds = 20
    RULE_SECONDS: Seconds = 20
    TOOL_DEADLINE_SECONDS: Seconds = 3600
    APPROVAL_DEADLINE_SECONDS: Seconds = 7 * DAY
    DEFERRED_DEADLINE_SECONDS: Seconds = 7 * DAY
    REMOTE_DEADLINE_SECONDS: Seconds = DAY
    EVENT_SECONDS: Seconds = 7 * DAY
    MAX_ATTEMPTS: PositiveInt = 10
    MAX_STEPS: PositiveInt = 100
    MAX_RESULT_BYTES: PositiveInt = 128_000
    MAX_FOLDER_BYTES: PositiveInt = 1_000_000_000


def home_path() -> Path:
    """Return the folder in which the standalone site keeps its database and its secret key."""
    return Path(os.environ.get("LAYOVER_HOME") or ".layover").expanduser().absolute()


def project_folder() -> Path:
    return Path(getattr(settings, "BASE_DIR", "")).absolute()


@cache
def options() -> Options:
    try:
        return Options.model_validate(getattr(settings, "LAYOVER", {}))
    except ValidationError as error:
        problems = [
            f"LAYOVER{list(problem['loc'][:1]) or ''}: "
            + (
                f"there is no such key. The keys are {', '.join(Options.model_fields)}"
                if problem["type"] == "extra_forbidden"
                else problem["msg"]
            )
            for problem in error.errors()
        ]
        raise ImproperlyConfigured("; ".join(problems) + ".") from None


@receiver(setting_changed)
def _forget(setting: str, **kwargs: object) -> None:
    if setting == "LAYOVER":
        options.cache_clear()
