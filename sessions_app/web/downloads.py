"""Serving files. Whatever their bytes and their stated type, a browser never runs them as a page of this site."""

from collections.abc import AsyncIterator, Iterator
from itertools import chain, islice

from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.utils.http import content_disposition_header

from sessions_app.declarations.attachments import ANY_BYTES
from sessions_app.engine.streams.readers import in_reader
from sessions_app.models import ChangedFile, StoredAttachment, as_bytes

from .event_streams import takes_async


def download(file: StoredAttachment) -> HttpResponse:
    """Serve an attachment. Only a picture gets its own content type, so that an `<img>` can show it."""
    return HttpResponse(file.data, file.form if file.is_picture else ANY_BYTES, headers=_headers(file.name))


def download_content(request: HttpRequest, file: ChangedFile) -> HttpResponseBase:
    """Serve a changed file, and stream one that has several parts. Raises `ContentMissing`."""
    parts, headers = file.parts(), _headers(_base_name(file))
    first = list(islice(parts, 2))
    if len(first) == 1:
        return HttpResponse(first[0], ANY_BYTES, headers=headers)
    body = chain(first, parts)
    # An ASGI server would read a synchronous iterator to its end before it sent anything.
    return StreamingHttpResponse(_in_reader(body) if takes_async(request) else body, ANY_BYTES, headers=headers)


def download_diff(file: ChangedFile) -> HttpResponse:
    return HttpResponse(as_bytes(file.diff), "text/plain; charset=utf-8", headers=_headers(f"{_base_name(file)}.diff"))


async def _in_reader(parts: Iterator[bytes]) -> AsyncIterator[bytes]:
    while (part := await in_reader(lambda: next(parts, None))) is not None:
        yield part


def _base_name(file: ChangedFile) -> str:
    return file.path.rpartition("/")[2]


def _headers(name: str) -> dict[str, str]:
    name = "".join(each if each.isprintable() and each not in "/\\" else "_" for each in name)
    return {
        "Content-Disposition": str(content_disposition_header(True, name)),
        "Content-Security-Policy": "sandbox; default-src 'none'",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "private, no-store",
    }
