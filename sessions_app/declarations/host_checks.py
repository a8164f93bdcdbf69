"""System checks of the project that Layover is installed in."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from celery import current_app
from django.apps import apps
from django.conf import settings
from django.contrib.admin.sites import all_sites
from django.core import checks
from django.db import connection, router
from django.urls import NoReverseMatch, reverse

from .agent import Agent


def check_host(agents: list[Agent]) -> Iterator[checks.CheckMessage]:
    database = settings.DATABASES["default"]
    mode = database.get("OPTIONS", {}).get("transaction_mode") or ""
    if database["ENGINE"].endswith("sqlite3") and mode.upper() not in ("IMMEDIATE", "EXCLUSIVE"):
        yield checks.Warning(
            'With a worker beside it, SQLite will fail requests with "database is locked".',
            'Use PostgreSQL, or give the database the OPTIONS {"transaction_mode": "IMMEDIATE", '
            '"init_command": "PRAGMA journal_mode=WAL"}.',
            id="layover.W003",
        )
    if connection.vendor not in ("postgresql", "sqlite"):
        yield checks.Error(
            f"The default database is {connection.display_name}. Layover's promises rest on partial unique indexes "
            "and UPDATE ... RETURNING, as PostgreSQL and SQLite have them.",
            "Use one of those, or run Layover as a standalone site with a database of its own.",
            id="layover.E015",
        )
    if current_app.conf.task_always_eager:
        yield checks.Warning(
            "task_always_eager does not apply to Layover: a turn never runs in a request, so it waits for a worker.",
            "Start a Celery worker. In tests, use the `layover` fixture and silence this check.",
            id="layover.W005",
        )
    rows = apps.get_app_config("sessions_app").get_models()
    if any(route(model) != "default" for model in rows for route in (router.db_for_read, router.db_for_write)):
        hint = 'Have it return "default" for the app sessions_app, for reads too: a replica may be behind.'
        yield checks.Error("A database router sends Layover's rows elsewhere.", hint, id="layover.E011")
    if not settings.USE_TZ:
        yield checks.Error("Deadlines and leases need time zones.", "Set USE_TZ = True.", id="layover.E012")
    if any(agent.serve_remote for agent in agents) and not apps.is_installed("rest_framework.authtoken"):
        hint = 'Add "rest_framework.authtoken" to INSTALLED_APPS, and migrate.'
        yield checks.Error("An agent has serve_remote, but callers cannot authenticate.", hint, id="layover.E010")


def check_console(**kwargs: Any) -> list[checks.CheckMessage]:
    """Warn if the console is on no admin site that the URLs include.

    This check is separate because it loads the URLs, which a worker does not need.
    """
    if not getattr(settings, "ROOT_URLCONF", None) or not _has_route("index") or _has_route("sessions_app_act", "-"):
        return []
    hint = "Call sessions_app.admin.register(site) with your AdminSite, before its `urls` are read."
    return [checks.Warning("The console is on no admin site that the URLs include.", hint, id="layover.W006")]


def _has_route(name: str, *args: str) -> bool:
    for site in all_sites:
        with suppress(NoReverseMatch):
            return bool(reverse(f"admin:{name}", args=args, current_app=site.name))
    return False
