"""The routes to a session's changed files and its folder's notices. Owners never see what built-in tools did."""

from functools import partial
from uuid import UUID

from django.http import HttpResponse, HttpResponseBase
from rest_framework.request import Request
from rest_framework.response import Response

from sessions_app import engine
from sessions_app.models import ChangedFile, Session
from sessions_app.models.file_contents import ContentMissing
from sessions_app.models.folder_changes import folder_changes
from sessions_app.web.downloads import download_content, download_diff

from . import inputs, pagination, serializers
from .user_view import UserView


class FolderView(UserView):
    needs = {"GET": "view_session"}


class FilesView(FolderView):
    def get(self, request: Request, id: UUID) -> Response:
        query, changes = self.query(inputs.FileQuery), folder_changes(self.row(Session, id).pk)
        if (start := changes.place_after(query["cursor"]) if "cursor" in query else 0) is None:
            raise engine.InvalidInput(f"cursor: {pagination.NO_CURSOR}")
        page = list(changes.files[start : start + query["limit"]])
        following = page[-1].id if start + len(page) < len(changes.files) else None
        return Response({"results": self.shown(serializers.ChangedFileSerializer, page), "next_cursor": following})


class FileContentView(FolderView):
    def get(self, request: Request, id: UUID, file_id: str) -> HttpResponseBase:
        try:
            return download_content(request, _file(self, id, file_id))
        except ContentMissing as error:
            raise engine.NotFound(str(error)) from None


class FileDiffView(FolderView):
    def get(self, request: Request, id: UUID, file_id: str) -> HttpResponse:
        return download_diff(_file(self, id, file_id))


class FolderNoticesView(FolderView):
    def get(self, request: Request, id: UUID) -> Response:
        query, notices = self.query(inputs.NoticeQuery), self.row(Session, id).folder_notices.all()
        return Response(pagination.by_id(notices, partial(self.shown, serializers.FolderNoticeSerializer), **query))


def _file(view: UserView, session_id: UUID, file_id: str) -> ChangedFile:
    view.query(inputs.NoFields)
    if not (file := folder_changes(view.row(Session, session_id).pk).find(file_id)):
        raise engine.NotFound(f"This session has no changed file with the id {file_id[:64]}.")
    return file
