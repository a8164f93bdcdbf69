"""Links to rows. A row whose page the user may not open is rendered as plain text."""

from typing import Any

from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.safestring import SafeString

from sessions_app.models import Call, Delivery, Hook, Job, PendingCall, RejectedEvent, Session, Turn

from .admin_site import console_url, model_admin_of

# The models whose admin pages to try, for a model that has no page of its own, or several.
OTHER_PAGES: dict[Any, list[Any]] = {Call: [PendingCall], Delivery: [Delivery, RejectedEvent], Job: [Hook]}


def page_url(request: HttpRequest, row: Any) -> str:
    """Return the URL of a page that shows the row, or "" if the user may open none.

    A turn or a call is shown on its session's page, and highlighted there.
    """
    if isinstance(row, Turn | Call) and model_admin_of(Session).has_view_permission(request):
        place = {"turn": row.number} if isinstance(row, Turn) else {"call": row.pk}
        return console_url("sessions_app_session_change", row.session_id, **place)
    for model in OTHER_PAGES.get(row._meta.concrete_model, [row._meta.concrete_model]):
        if model_admin_of(model).has_view_permission(request, row):
            return console_url(f"sessions_app_{model._meta.model_name}_change", row.pk)
    return ""


def in_session(request: HttpRequest, row: Turn | Call) -> SafeString:
    """Render the name of a row's session, as a link to the row on that session's page."""
    return link_to(page_url(request, row) if model_admin_of(Session).has_view_permission(request) else "", row.session)


def link_to(url: str, text: object) -> SafeString:
    return format_html('<a href="{}">{}</a>', url, text) if url else format_html("{}", text)


def home_url(request: HttpRequest) -> str:
    """Return the URL of the Overview, or of the admin's index if the user may open none of the console's lists.

    Django shows the Overview only to users who may open one.
    """
    has_lists = model_admin_of(Session).admin_site.get_app_list(request, "sessions_app")
    return console_url("app_list", "sessions_app") if has_lists else console_url("index")
