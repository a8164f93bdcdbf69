"""The standalone site's settings, read from the environment."""

import os
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

import environ

from sessions_app.conf import Options

from .data_folder import home_folder, kept_secret

env = environ.Env()

LAYOVER = {key: value for key in Options.model_fields if (value := os.environ.get(f"LAYOVER_{key}"))}
_public = urlsplit(LAYOVER.get("PUBLIC_URL", ""))

SECRET_KEY = os.environ.get("LAYOVER_SECRET_KEY") or kept_secret("secret_key")
DEBUG = False
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", *env.list("LAYOVER_ALLOWED_HOSTS", default=[])]
if _public.hostname:
    ALLOWED_HOSTS.append(_public.hostname)
    CSRF_TRUSTED_ORIGINS = [f"{_public.scheme}://{_public.netloc}"]

if _public.scheme == "https":  # behind a proxy that ends TLS and sets X-Forwarded-Proto
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    # Programs follow no redirect, and have sent their token by then.
    SECURE_REDIRECT_EXEMPT = [r"^(api|eve|agents)/", r"^(healthz|metrics)$"]
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    # HSTS for subdomains, and preloading, are for whoever runs the domain to choose.
    SILENCED_SYSTEM_CHECKS = ["security.W005", "security.W021"]

INSTALLED_APPS = [
    "sessions_app",
    "sessions_app.site",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "rest_framework",
    "rest_framework.authtoken",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
ROOT_URLCONF = "sessions_app.site.urls"
WSGI_APPLICATION = "sessions_app.site.wsgi.application"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"} for name in ("MinimumLength", "CommonPassword")
]
TIME_ZONE = os.environ.get("LAYOVER_TIME_ZONE") or "UTC"
SITE_HEADER = "Layover"
STATIC_URL = "static/"
WHITENOISE_USE_FINDERS = True  # so there is no collectstatic step

_database: dict[str, Any] = (
    env.db_url_config(url)
    if (url := os.environ.get("DATABASE_URL"))
    else {"ENGINE": "django.db.backends.sqlite3", "NAME": home_folder() / "layover.sqlite3"}
)
if "postg" in _database["ENGINE"] and not (find_spec("psycopg") or find_spec("psycopg2")):
    # Django would hide an ImproperlyConfigured behind "Unknown command", or put it under a long traceback.
    raise SystemExit(
        "DATABASE_URL names PostgreSQL, and no driver is installed. Install the extra `layover[postgres]`."
    )
_options = (
    # Without IMMEDIATE, a transaction that reads and then writes fails at once when it meets another.
    {"transaction_mode": "IMMEDIATE", "timeout": 30, "init_command": "PRAGMA journal_mode=WAL"}
    if _database["ENGINE"].endswith("sqlite3")
    else {"connect_timeout": 3}
)
_database["OPTIONS"] = _options | _database.get("OPTIONS", {})
DATABASES = {"default": {"CONN_MAX_AGE": 600, "CONN_HEALTH_CHECKS": True, **_database}}

CELERY_BROKER_URL = os.environ.get("REDIS_URL") or "memory://localhost"
if CELERY_BROKER_URL.startswith("memory:"):
    CELERY_BROKER_TRANSPORT = "sessions_app.site.broker:Transport"
CELERY_BROKER_TRANSPORT_OPTIONS = {"ack_emulation": False}  # Redis need not keep a message until its task starts
CELERY_WORKER_CANCEL_LONG_RUNNING_TASKS_ON_CONNECTION_LOSS = True  # only stops a warning: no task acks late
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_BROKER_CONNECTION_RETRY_ON_STARTUP = True
CELERY_WORKER_PREFETCH_MULTIPLIER = 1
CELERY_DB_REUSE_MAX = 1_000_000  # otherwise Celery reconnects around every task

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": os.environ.get("LAYOVER_LOG_LEVEL", "WARNING").upper()},
    "loggers": {"django": {"handlers": [], "level": "WARNING"}, "uvicorn": {"level": "WARNING"}},
}
