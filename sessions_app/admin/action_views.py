"""The views that confirm and perform actions."""

from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import OperationalError
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.http import url_has_allowed_host_and_scheme

from sessions_app import engine
from sessions_app.engine.db.transactions import is_lock_timeout, limited_transaction
from sessions_app.models import OutboundCallback, Session

from .actions import ACTIONS, MOST_ROWS, Action
from .admin_site import console_url
from .base import ConsoleAdmin
from .forms import StartForm


def act(admin: ConsoleAdmin, request: HttpRequest, name: str) -> HttpResponse:
    """GET asks, and POST does."""
    if not (action := ACTIONS.get(name)):
        raise Http404
    if not action.is_open_to(request):
        raise PermissionDenied
    try:
        rows = list(action.model._default_manager.filter(pk__in=request.GET.getlist("id")[:MOST_ROWS]))
    except ValidationError:
        rows = []
    if not rows:
        raise Http404
    form = action.form(request.POST if request.method == "POST" else None)
    if not form.is_valid():
        context = {"title": action.label, "action": action, "rows": rows, "form": form, "back": _back(request)}
        return admin.page(request, "confirm.html", {**context, "kind": action.model._meta.model_name})
    done = [str(row) for row in rows if _perform(admin, request, action, row, form.cleaned_data)]
    if done:
        messages.success(request, f"{action.done} {', '.join(done)}.")
    return redirect(_back(request))


def start(admin: ConsoleAdmin, request: HttpRequest) -> HttpResponse:
    if not request.user.has_perm("sessions_app.add_session"):
        raise PermissionDenied
    form = StartForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        try:
            with limited_transaction():
                session = engine.start_session(**form.cleaned_data)
                admin.log_addition(request, session, f"Started {session}.")
        except engine.LayoverError as error:
            form.add_error(None, str(error))
        else:
            messages.success(request, f"Started {session}.")
            return redirect(console_url("sessions_app_session_change", session.pk))
    return admin.page(request, "confirm.html", {"title": "Start a session", "form": form, "back": _back(request)})


def _perform(admin: ConsoleAdmin, request: HttpRequest, action: Action, row: Any, fields: dict[str, Any]) -> bool:
    actor = {"actor": request.user.get_username()} if action.names_actor else {}
    session = row if isinstance(row, Session) else (row.turn if isinstance(row, OutboundCallback) else row).session
    try:
        with limited_transaction():
            action.verb(row, **fields, **actor)
            admin.log_change(request, session, f"{action.done} {row}.")
    except engine.LayoverError as error:
        messages.warning(request, str(error))
        return False
    except OperationalError as error:
        if not is_lock_timeout(error):
            raise
        messages.warning(request, f"Nothing was changed: another transaction holds {session}. Try again later.")
        return False
    return True


def _back(request: HttpRequest) -> str:
    back = request.GET.get("next", "")
    is_ours = back.startswith("/") and back.isprintable() and url_has_allowed_host_and_scheme(back, None)
    return back if is_ours else console_url("app_list", "sessions_app")
