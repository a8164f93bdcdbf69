"""Concerns about sessions whose files are not stored, or whose folder could not be rebuilt."""

from collections.abc import Iterator

from sessions_app.admin.listings import Listing
from sessions_app.admin.session_filters import recent_folder_problems
from sessions_app.models import FolderNotice, Session
from sessions_app.text.formatting import since
from sessions_app.web.scope import Scope

from .concern import Concern, shorten


def concerns(scope: Scope) -> Iterator[Concern]:
    for code in FolderNotice.PROBLEMS:
        if last := scope.narrow(recent_folder_problems(code)).order_by("created_at").last():
            sessions = Listing(scope, Session, folder=code.value)
            start = f"{sessions.counted('session')} had this problem, the last {since(last.created_at)} ago"
            yield Concern(str(code.label), f"{start}: {shorten(last.text)}", sessions)
