from uuid import UUID

from django.http import HttpResponse
from rest_framework.request import Request

from sessions_app.engine.db import not_found
from sessions_app.models import StoredAttachment
from sessions_app.web.downloads import download

from .user_view import UserView


class AttachmentView(UserView):
    needs = {"GET": "view_session"}
    serves_owners = True

    def get(self, request: Request, id: UUID) -> HttpResponse:
        file = self.row(StoredAttachment, id)
        if self.as_owner and file.call and not file.call.shows_result:
            raise not_found(StoredAttachment, id)
        return download(file)
