"""The console's search, by any id that a person might hold, or else by words."""

import re
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from django.contrib.admin.views.main import ChangeList
from django.db import connection
from django.db.models import Count, Exists, OuterRef, Q
from django.db.models.functions import Coalesce
from django.http import HttpRequest

from sessions_app.engine.db import limited_transaction
from sessions_app.models import Call, Delegation, HasWord, OutboundCallback, Peer, SearchEntry, Session, Turn, is_prefix
from sessions_app.origins.watched.models import WatchedServer
from sessions_app.text.words import WORD, WORD_CHARACTERS, words_in
from sessions_app.web.scope import scope_of

from . import access

MOST_IDS = 50
MOST_WORDS = 12  # of a longer text, the longest words
RARE = 500  # a word in no more entries than this narrows the search to their sessions
SAMPLE, COMMON = 500, 20  # a word is common if, in that many of the newest entries, this many sessions have it
MOST_QUOTED = 10  # ids in one line of a log
QUOTED_ID = re.compile(
    r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b(?:session|turn|call)=([0-9a-f]{8,32})(?![\w-])", re.IGNORECASE
)
HELP = "Any id, a line of the log, or words of a prompt, an answer, a file's name, a call or the metadata."


@dataclass(frozen=True)
class Named:
    """The rows that an id names, each with the id of its session."""

    sessions: dict[UUID, UUID] = field(default_factory=dict)
    turns: dict[UUID, UUID] = field(default_factory=dict)
    calls: dict[UUID, UUID] = field(default_factory=dict)

    @property
    def session_ids(self) -> set[UUID]:
        return {*self.sessions.values(), *self.turns.values(), *self.calls.values()}


def named_by(request: HttpRequest, term: str) -> Named:
    """Find the rows that an id names, or that the ids in a text do, such as a line of the log or an address.

    A line names a call with its turn and its session. Of those, only the narrowest counts.
    """
    if (found := _with_id(request, term)).session_ids:
        return found
    quoted = dict.fromkeys(each[1] or each[0] for each in QUOTED_ID.finditer(term))
    sessions, turns, calls = {}, {}, {}
    for each in (_with_id(request, key) for key in list(quoted)[:MOST_QUOTED] if key != term):
        sessions.update(each.sessions)
        turns.update(each.turns)
        calls.update(each.calls)
    turns = {turn: session for turn, session in turns.items() if session not in calls.values()}
    narrower = {*turns.values(), *calls.values()}
    return Named({key: key for key in sessions if key not in narrower}, turns, calls)


def server_in(term: str) -> str:
    """Return the name of the watched server that a line of the log is about, or ""."""
    names = re.findall(r"(?<!\S)server=(\S+)", term)[:1]
    return names[0] if names and WatchedServer.objects.filter(name=names[0]).exists() else ""


def _with_id(request: HttpRequest, term: str) -> Named:
    """Find the rows that one id names.

    It may be the id of a session, a turn or a call, or at least its first 8 digits. It may also be the id of a
    runtime's request, of a remote session or of a caller's call.
    """

    def ids_of(rows: Any, session: str) -> dict[UUID, UUID]:
        return dict(scope_of(request).narrow(rows).order_by().values_list("pk", session)[:MOST_IDS])

    found = Named(
        sessions=ids_of(Session.objects.with_remote_id(term), "id"),
        turns=ids_of(OutboundCallback.objects.filter(call_id=term), "turn__session"),
        calls=ids_of(Call.objects.filter(request_id__in={term, term.lower()}, is_superseded=False), "session")
        | ids_of(Delegation.objects.filter(remote_session_id=term), "call__session"),
    )
    # The console writes a name before a short id, as in "support d540ff59".
    name, _, digits = term.rpartition(" ")
    if re.fullmatch(r"[0-9a-f]{8,32}", digits := digits.lower().replace("-", "")):
        span = Q(id__range=(UUID(digits.ljust(32, "0")), UUID(digits.ljust(32, "f"))))
        found.sessions.update(ids_of(Session.objects.filter(span), "id"))
        found.turns.update(ids_of(Turn.objects.filter(span), "session") if not name else {})
        found.calls.update(ids_of(Call.objects.filter(span), "session"))
    return found


def sessions(request: HttpRequest, rows: Any, term: str, path: str = "", entries: Q | None = None) -> Any:
    """Keep the rows whose session matches the term.

    `path` leads from a row to its session, such as "turn__session__". Words count only in the search entries that match
    `entries`.
    """
    if ids := named_by(request, term).session_ids:
        return rows.filter(**{f"{path}pk__in": ids})
    if peers := _peers_at(request, term):
        return rows.filter(Exists(Delegation.objects.filter(peer__in=peers, call__session=OuterRef(f"{path}pk"))))
    if server := server_in(term):
        return rows.filter(**{f"{path}agent": server})
    return _with_words(rows, term, f"{path}pk", entries or Q())


def turns(request: HttpRequest, rows: Any, term: str) -> Any:
    """Keep the turns that match the term.

    A turn matches by its own words, those of its calls, and its session's agent and metadata.
    """
    found = named_by(request, term)
    if found.turns or found.calls:
        of_calls = Call.objects.filter(pk__in=found.calls).values_list("turn", flat=True)
        return rows.filter(pk__in=[*found.turns, *of_calls])
    own = Q(turn=OuterRef("pk")) | Q(call__turn=OuterRef("pk")) | Q(turn=None, call=None)
    return sessions(request, rows, term, "session__", own)


def calls(request: HttpRequest, rows: Any, term: str, path: str = "") -> Any:
    """Keep the rows whose call matches the term.

    A call matches by its own words and, for users who may read them, by those of its session's prompts and answers.
    """
    if (found := named_by(request, term)).session_ids:
        ids = {"session": found.sessions, "turn": found.turns, "pk": found.calls}
        named = Q(*((f"{name}__in", list(each)) for name, each in ids.items()), _connector=Q.OR)
        return rows.filter(**{f"{path}pk__in": Call.objects.filter(named, session__in=found.session_ids)})
    if peers := _peers_at(request, term):
        return rows.filter(**{f"{path}delegation__peer__in": peers})
    own = Q(call=OuterRef(f"{path}pk"))
    return _with_words(rows, term, f"{path}session", own | Q(call=None) if access.has(request, "view_session") else own)


def having_words(column: str, term: str) -> Q:
    """Match a short text that has no search entry, by the same rules for words. Accents count here."""
    words = sorted(dict.fromkeys(word[:WORD_CHARACTERS] for word in WORD.findall(term)), key=len, reverse=True)
    patterns = [rf"(^|\W|_){word}" + ("" if is_prefix(word) else r"($|\W|_)") for word in words[:MOST_WORDS]]
    return Q(*((f"{column}__iregex", pattern) for pattern in patterns)) if words else Q(pk__in=[])


class SessionList(ChangeList):
    """The list of sessions. After a search by words, a row opens the latest turn that has the most of them."""

    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        self.matched_turns = _matched_turns([row.pk for row in self.result_list], _words(self.query))

    def url_for_result(self, result: Any) -> str:
        number = self.matched_turns.get(result.pk)
        return super().url_for_result(result) + (f"?turn={number}" if number else "")


def _matched_turns(session_ids: list[UUID], words: list[str]) -> dict[UUID, int]:
    if not words:
        return {}
    has_words = [HasWord(word, by_index=False) for word in words]
    entries = SearchEntry.objects.filter(Q(*has_words, _connector=Q.OR), session__in=session_ids)
    entries = entries.annotate(number=Coalesce("call__turn__number", "turn__number")).exclude(number=None)
    counts = {f"word_{index}": Count("pk", filter=each) for index, each in enumerate(has_words)}
    found = entries.values_list("session", "number").annotate(**counts)
    ranked = sorted((sum(map(bool, hits)), number, session) for session, number, *hits in found)
    return {session: number for _, number, session in ranked}


def _words(term: str) -> list[str]:
    values = re.sub(r"(?<!\S)[\w.-]+=(?=\S)", "", term)  # keys are not stored, so `tenant=acme` looks for acme
    return sorted(words_in(values), key=len, reverse=True)[:MOST_WORDS]


def _peers_at(request: HttpRequest, term: str) -> list[int]:
    """Return the ids of the remote agents whose URL has this host."""
    if not re.fullmatch(r"[\w-]+([.:][\w-]+)+", term):
        return []
    return list(scope_of(request).narrow(Peer.objects.filter(url__icontains=f"//{term}")).values_list("pk", flat=True))


def _with_words(rows: Any, term: str, session: str, entries: Q) -> Any:
    """Keep the rows that have every word of the term, in any of their session's search entries that match `entries`."""
    if not (words := _words(term)):
        return rows.none()
    common = _common(words)
    found = (_sessions_with(word) for word in words if word not in common)
    few = next((ids for ids in found if len(ids) <= RARE), None)
    if few is not None:
        rows = rows.filter(**{f"{session}__in": set(few)})
    for word in words:
        has_word = HasWord(word, by_index=few is None and word not in common)
        rows = rows.filter(Exists(SearchEntry.objects.filter(entries, has_word, session=OuterRef(session))))
    return rows


def _common(words: list[str]) -> set[str]:
    """Return the words that are too common to look up in the index.

    The index would list every entry that has such a word, so it is quicker to test rows until a page is full.
    """
    sample = SearchEntry.objects.filter(pk__in=SearchEntry.objects.order_by("-pk").values("pk")[:SAMPLE])
    counts = [Count("session", distinct=True, filter=HasWord(word, by_index=False)) for word in words]
    sessions = sample.aggregate(**{f"word_{index}": count for index, count in enumerate(counts)}).values()
    return {word for word, count in zip(words, sessions, strict=True) if count >= COMMON}


def _sessions_with(word: str) -> list[UUID]:
    """Return the session ids of up to `RARE` + 1 entries that have this word.

    On PostgreSQL this forces the index: the planner takes a word that it has no statistics for to be common, and would
    read the whole table.
    """
    sessions = SearchEntry.objects.filter(HasWord(word)).values_list("session", flat=True)[: RARE + 1]
    if connection.vendor != "postgresql":  # where a transaction would hold up every writer
        return list(sessions)
    with limited_transaction(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL enable_seqscan = off")
        return list(sessions)
