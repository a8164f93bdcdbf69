"""The views that confirm and perform actions."""

import time
from collections import defaultdict
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.contrib.admin.models import ADDITION
from django.core.exceptions import PermissionDenied
from django.forms import Form, Textarea
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.http import url_has_allowed_host_and_scheme

from sessions_app import engine
from sessions_app.engine.calls.decisions import CONFIRM_SECONDS
from sessions_app.engine.db import limited_transaction
from sessions_app.engine.sessions import start_or_find_session
from sessions_app.models import Call, Hook, Turn
from sessions_app.text.formatting import counted
from sessions_app.web.scope import OUTSIDE, scope_of

from . import access, links
from .actions import ACTIONS, Action
from .admin_site import console_page, console_url
from .buttons import extend_above
from .cells import NO_LIMIT
from .forms import StartForm
from .performing import HOOK_IS_GONE, as_it_is, confirm, name_of, perform, record

MOST_ROWS = 200  # each takes two of the 1,000 fields that Django allows in a form
MOST_IN_ADDRESS = 20  # a page with its rows' ids in the URL survives the Back button and a new login


def act(request: HttpRequest, name: str) -> HttpResponse:
    """Show an action's confirmation page on GET, and perform the action on POST.

    The rows' ids come in the URL from a button, and in the form from the confirmation page.
    """
    action, back = _action(request, name), _back(request)
    given = request.POST if "id" in request.POST else request.GET
    seen = dict(zip(given.getlist("id"), given.getlist("seen"), strict=False))
    if not (rows := _rows(request, action, given.getlist("id"))):
        return redirect(back)
    if not (form := action.new_form(rows, *_posted(request), is_shown=access.may_see(request, rows[0]))).is_valid():
        return _confirmation_page(request, action, rows, form, back)
    refusals = {row: perform(request, action, row, seen.get(str(row.pk), ""), form.cleaned_data) for row in rows}
    give_up_at = time.monotonic() + CONFIRM_SECONDS
    refusals = {row: refusal or confirm(request, row, give_up_at) for row, refusal in refusals.items()}
    _report_done(request, action, [row for row, refusal in refusals.items() if not refusal])
    for refusal in filter(None, refusals.values()):
        messages.warning(request, refusal.text)
    again = [str(row.pk) for row, refusal in refusals.items() if refusal and refusal.may_try_again]
    if again and (_typed_text(form) or request.FILES):
        return _confirmation_page(request, action, _rows(request, action, again), form, back)
    if all(refusals.values()) and _typed_text(form):  # as when a colleague answered first
        return _confirmation_page(
            request, action, list(action.rows().filter(pk__in=[row.pk for row in rows])), form, back
        )
    return redirect(back)


def confirm_selection(model_admin: Any, request: HttpRequest) -> HttpResponse:
    """Lead to the confirmation page for the rows that were ticked in a list, even those that have left it since."""
    action, back = _action(request, request.POST.get("action", "")), request.get_full_path()
    if action not in model_admin.offered_in_bulk(request):
        raise Http404
    ids = request.POST.getlist("_selected_action")
    if request.POST.get("select_across") == "1":
        listed = model_admin.get_changelist_instance(request).queryset
        ids = [str(key) for key in listed.values_list("pk", flat=True)[: MOST_ROWS + 1]]
    if action.model is Turn and model_admin.model is not Turn:
        ids = _open_or_last_turns(request, ids)
    if not (rows := _rows(request, action, ids)):
        return redirect(back)
    if len(rows) <= MOST_IN_ADDRESS:
        return redirect(action.url(rows, back))
    return _confirmation_page(request, action, rows, action.form(), back)


def start(request: HttpRequest) -> HttpResponse:
    if not access.has(request, "add_session"):
        raise PermissionDenied
    form = StartForm(*_posted(request))
    if form.is_valid():
        try:
            with limited_transaction():
                session, is_new = start_or_find_session(**form.cleaned_data)
                if not scope_of(request).has(session):
                    raise engine.InvalidInput(OUTSIDE)
                if is_new:
                    record(request, session, f"Started {session}.", ADDITION)
        except engine.LayoverError as error:
            form.add_error(None, str(error))
        else:
            messages.success(request, f"Started {session}.")
            return redirect(links.page_url(request, session) or _back(request))
    context = {"title": "Start a session", "form": form, "back": _back(request), "target": request.get_full_path()}
    return console_page(request, "confirm.html", context)


def _report_done(request: HttpRequest, action: Action, rows: list[Any]) -> None:
    names = defaultdict(list)
    for row in rows:
        names[action.done_to(row)].append(name_of(request, row))
    for done, each in names.items():
        messages.success(request, f"{done} {', '.join(each)}.")


def _posted(request: HttpRequest) -> tuple[Any, Any]:
    return (request.POST, request.FILES) if request.method == "POST" else (None, None)


def _action(request: HttpRequest, name: str) -> Action:
    if not (action := ACTIONS.get(name)):
        raise Http404
    if not action.is_open_to(request):
        raise PermissionDenied
    return action


def _rows(request: HttpRequest, action: Action, ids: list[str]) -> list[Any]:
    """Load the selected rows in the order given, and warn the user of any that are left out."""
    keys = _uuids(ids[:MOST_ROWS])
    found = scope_of(request).narrow(action.rows()).in_bulk(keys)
    if not ids:
        messages.warning(request, "Nothing was changed, since no row was selected.")
    if gone := len(set(ids[:MOST_ROWS])) - len(found):
        text = f"{counted(gone, 'row')} of those selected no longer exist{'s' * (gone == 1)}."
        messages.warning(request, f"{text} {HOOK_IS_GONE}" if action.model is Hook else text)
    if len(ids) > MOST_ROWS:
        rest = "For the rest, narrow the list or go page by page."
        messages.warning(request, f"This takes only the first {MOST_ROWS} of those selected. {rest}")
    return [found[key] for key in keys if key in found]


def _uuids(ids: list[str]) -> list[UUID]:
    keys = []
    for text in ids:
        with suppress(ValueError):
            keys.append(UUID(text))
    return list(dict.fromkeys(keys))


def _open_or_last_turns(request: HttpRequest, session_ids: list[str]) -> list[str]:
    """Return the ids of these sessions' open turns and last turns.

    They come newest first, so that cancelling one does not start the next. A last turn that has ended is included so
    that the user is told why nothing was cancelled.
    """
    turns = scope_of(request).narrow(ACTIONS["cancel"].rows()).filter(session__in=_uuids(session_ids))
    chosen = turns.open() | turns.filter(has_later=False)
    return [str(key) for key in chosen.order_by("session", "-number").values_list("pk", flat=True)]


def _confirmation_page(request: HttpRequest, action: Action, rows: list[Any], form: Form, back: str) -> HttpResponse:
    cards = [
        {
            "row": row,
            "name": name_of(request, row),
            "seen": action.seen(row) if action.applies(row) else "left-alone",  # also if it changes meanwhile
            "is_shown": access.may_see(request, row),
            "kind": "call" if isinstance(row, Call) else row._meta.model_name,
            "left_alone": "" if action.applies(row) else as_it_is(row),
            "side_effect": action.side_effect(row) if action.applies(row) else "",
            "other_button": extend_above(request, row, back) if action.name == "extend" else "",
        }
        for row in rows
    ]
    target = console_url(
        "sessions_app_act", action.name, id=[str(row.pk) for row in rows if len(rows) <= MOST_IN_ADDRESS], next=back
    )
    context = {
        "title": action.label,
        "action": action,
        "cards": cards,
        "count": sum(not card["left_alone"] for card in cards),
        "form": form,
        "typed": _typed_text(form) if form.is_bound else [],
        "back": back,
        "target": target,
        "argument_limit": NO_LIMIT if action.needs_whole_arguments else None,
    }
    return console_page(request, "confirm.html", context)


def _typed_text(form: Form) -> list[str]:
    return [field.data for field in form if isinstance(field.field.widget, Textarea) and field.data]


def _back(request: HttpRequest) -> str:
    back = request.GET.get("next", "")
    is_ours = back.startswith("/") and back.isprintable() and url_has_allowed_host_and_scheme(back, None)
    return back if is_ours else links.home_url(request)
