"""Serving an attachment. Whatever its bytes and its stated type, a browser never runs it as a page of this site."""

from django.http import HttpResponse
from django.utils.http import content_disposition_header

from .attachments import ANY_BYTES
from .models import StoredAttachment


def download(file: StoredAttachment) -> HttpResponse:
    """Only a picture gets its own type, so that an `<img>` can show it."""
    name = "".join(each if each.isprintable() and each not in "/\\" else "_" for each in file.name)
    headers = {
        "Content-Disposition": content_disposition_header(True, name),
        "Content-Security-Policy": "sandbox; default-src 'none'",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "private, no-store",
    }
    return HttpResponse(file.data, file.form if file.is_picture else ANY_BYTES, headers=headers)
