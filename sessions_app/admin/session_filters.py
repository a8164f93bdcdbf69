"""The filters of the list of sessions."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any
from urllib.parse import urlencode

from django.contrib import admin
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone

from sessions_app.declarations import registry
from sessions_app.engine.db import held_by_others
from sessions_app.engine.errors import InvalidInput
from sessions_app.engine.jobs import job_types
from sessions_app.engine.limits import MAX_METADATA_FILTERS, owner_id
from sessions_app.models import Call, Delegation, FolderNotice, HungHandler, Peer, Runtime, Session, Turn
from sessions_app.text.formatting import plain
from sessions_app.web.scope import Scope

from .listings import named, offer, row_number
from .why import LATE_AFTER

LOOKED_AT_FOR_LOCKS = 100


def agents(scope: Scope) -> list[tuple[str, str]]:
    return sorted({(agent.name, agent.name) for agent in registry.declarations()})


def _having_turn(state: str) -> Any:
    return lambda rows: rows.filter(Exists(Turn.objects.filter(session=OuterRef("pk"), state=state)))


def _waiting_for(rows: Any, tasks: str) -> Any:
    """Keep the sessions that have work ready for any of these Celery tasks, whose names are separated by commas."""
    jobs = [job for task, job in job_types().items() if task in tasks.split(",")]
    ids = [job.rows().ready().order_by().values(f"{job.session_path}id") for job in jobs]
    return rows.filter(pk__in=ids[0].union(*ids[1:])) if ids else rows.none()


def _locked(rows: Any) -> Any:
    late = timezone.now() - LATE_AFTER
    sessions = Session.objects.filter(Q(due_at__lt=late) | Q(lease_until__lt=late)).values_list("pk", flat=True)
    calls = Call.objects.open().filter(Q(deadline__lt=late) | Q(lease_until__lt=late)).order_by()
    of_calls = calls.values_list("session", flat=True)
    return rows.filter(pk__in=held_by_others([*sessions[:LOOKED_AT_FOR_LOCKS], *of_calls[:LOOKED_AT_FOR_LOCKS]]))


def _being_retried(rows: Any) -> Any:
    is_at_work = Q(due_at__isnull=False) | Q(lease_until__isnull=False)
    return rows.filter(is_at_work, outage_since=None).exclude(last_error="")


def _with_hung(rows: Any, tool: str) -> Any:
    return rows.filter(pk__in=HungHandler.objects.leased().filter(call__name=tool).values("call__session"))


def _of_runtime(rows: Any, key: str) -> Any:
    """Keep the sessions of this runtime.

    If it failed to start, keep those that got no runtime for the same cause, within a day of it.
    """
    if refused := Runtime.objects.filter(pk=row_number(key)).filter(server=None).exclude(refusal="").first():
        around = (refused.started_at - timedelta(days=1), refused.started_at + timedelta(days=1))
        alike = Runtime.objects.filter(refusal_code=refused.refusal_code, started_at__range=around)
        return rows.filter(refused_runtime__in=alike)
    return rows.filter(runtime=row_number(key))


def _of_peer(rows: Any, key: str) -> Any:
    return rows.filter(Exists(Delegation.objects.filter(peer=row_number(key), call__session=OuterRef("pk"))))


def _of_owner(rows: Any, key: str) -> Any:
    try:
        return rows.filter(owner=owner_id(key))
    except InvalidInput:
        return rows.none()


def recent_folder_problems(code: str) -> QuerySet[FolderNotice]:
    return FolderNotice.objects.unmended().filter(code=code, created_at__gt=timezone.now() - timedelta(days=1))


def _with_folder_problem(rows: Any, code: str) -> Any:
    return rows.filter(pk__in=recent_folder_problems(code).values("session"))


def _providers_down(scope: Scope) -> list[tuple[str, str]]:
    hosts = scope.narrow(Session.objects.in_outage()).values_list("outage_provider", flat=True).distinct()
    return sorted((host, host) for host in hosts)


class MetadataFilter(admin.ListFilter):
    """A filter on metadata.

    It takes `metadata.tenant=acme` as the API does, and `metadata=tenant=acme` from its box.
    """

    title, parameter_name = "metadata", "metadata"
    template = "admin/sessions_app/metadata_filter.html"

    def __init__(self, request: HttpRequest, params: dict[str, Any], model: Any, model_admin: Any) -> None:
        super().__init__(request, params, model, model_admin)
        self.given = {name: params.pop(name)[-1] for name in list(params) if self.takes(name)}

    @staticmethod
    def takes(parameter: str) -> bool:
        return parameter.partition(".")[0] == "metadata"

    def has_output(self) -> bool:
        return True

    def expected_parameters(self) -> list[Any]:
        return list(self.given)

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if len(self.given) > MAX_METADATA_FILTERS:
            return queryset.none()
        for _, key, text in self._pairs():
            queryset = queryset.with_metadata_text(key, text)
        return queryset

    def choices(self, changelist: Any) -> Iterator[Any]:
        for name, key, text in self._pairs():
            rest = {other: value for other, value in changelist.params.items() if other != name}
            yield {"key": key, "text": text, "display": plain(f"{key}={text}")[:80], "without": f"?{urlencode(rest)}"}

    def _pairs(self) -> Iterator[tuple[str, str, str]]:
        for name, text in self.given.items():
            if name != "metadata":
                yield name, name.removeprefix("metadata."), text
            elif text:
                key, _, value = text.partition("=")
                yield name, key.strip(), value.strip()


FILTERS = [
    named(
        "state",
        "a turn that is",
        {
            **{state.value: (str(state.label), _having_turn(state)) for state in Turn.State},
            "due": ("Waiting for a worker", lambda rows: _waiting_for(rows, ",".join(job_types()))),
            "retrying": ("Being tried again", _being_retried),
            "locked": ("Held up by a lock", _locked),
        },
    ),
    offer("agent", "agent", lambda rows, name: rows.filter(agent=name), agents),
    MetadataFilter,
    offer(
        "provider",
        "the provider that it waits for",
        lambda rows, host: rows.in_outage().filter(outage_provider=host),
        _providers_down,
    ),
    offer(
        "peer",
        "remote agent",
        _of_peer,
        lambda scope: scope.narrow(Peer.objects.order_by("name")).values_list("pk", "name"),
    ),
    offer("owner", "owner", _of_owner),
    offer("runtime", "runtime", _of_runtime),
    offer("waits_for", "the task that it waits for", _waiting_for),
    offer("hung", "hung handler", _with_hung),
    offer("folder", "folder problem", _with_folder_problem),
    offer("cause", "cause", lambda rows, code: rows.filter(last_error_code=code)),
]
