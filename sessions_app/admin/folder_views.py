"""The pages and downloads of a session's changed files."""

from typing import Any
from uuid import UUID

from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.utils.http import urlencode

from sessions_app.models import ChangedFile, Session
from sessions_app.models.file_contents import ContentMissing
from sessions_app.models.folder_changes import folder_changes
from sessions_app.text.formatting import plain_path
from sessions_app.web.downloads import download_content, download_diff

from .admin_site import console_page, model_admin_of
from .diffs import shown_diff

FILES_PER_PAGE = 100


def files(request: HttpRequest, id: UUID) -> HttpResponse:
    session, start = _session(request, id), request.GET.get("path", "")
    found = [file for file in folder_changes(session.pk).files if plain_path(file.path).startswith(start)]
    page = Paginator(found, FILES_PER_PAGE).get_page(request.GET.get("page"))
    context = {"title": "Changed files", "page": page, "start": start, "query": urlencode({"path": start})}
    return _page(request, "changed_files.html", session, context)


def file(request: HttpRequest, id: UUID, file_id: str) -> HttpResponse:
    found = _file(session := _session(request, id), file_id)
    context = {"title": plain_path(found.path), "file": found, "diff": shown_diff(found)}
    return _page(request, "changed_file.html", session, context)


def content(request: HttpRequest, id: UUID, file_id: str) -> HttpResponseBase:
    try:
        return download_content(request, _file(_session(request, id), file_id))
    except ContentMissing as error:
        raise Http404(str(error)) from None


def diff(request: HttpRequest, id: UUID, file_id: str) -> HttpResponse:
    return download_diff(_file(_session(request, id), file_id))


def _session(request: HttpRequest, id: UUID) -> Session:
    session: Session = model_admin_of(Session).row(request, id)
    return session


def _file(session: Session, file_id: str) -> ChangedFile:
    if not (found := folder_changes(session.pk).find(file_id)):
        raise Http404
    return found


def _page(request: HttpRequest, template: str, session: Session, context: dict[str, Any]) -> HttpResponse:
    return console_page(request, template, {"opts": Session._meta, "row": session, **context})
