"""Concerns about tools that an agent's provider does not accept as they are declared."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta

from django.db.models import Max
from django.utils import timezone
from django.utils.text import Truncator

from sessions_app.models import Entry
from sessions_app.text.formatting import since
from sessions_app.web.scope import Scope

from .concern import Concern

SEEN_WITHIN = timedelta(days=1)
ENTRIES_READ = 5000  # each session of such an agent has some, so only the newest are read
CHARACTERS = 500


def causes(scope: Scope) -> Iterator[Concern]:
    """Yield the concerns of each agent's latest session in which tools were mended or left out."""
    recent = scope.narrow(Entry.objects.filter(kind=Entry.Kind.TOOLS_MEND, created_at__gt=timezone.now() - SEEN_WITHIN))
    newest = Entry.objects.filter(pk__in=recent.order_by("-created_at").values("pk")[:ENTRIES_READ])
    if not (latest := list(newest.order_by().values("session__agent").annotate(last=Max("pk")).values_list("last"))):
        return
    sessions = Entry.objects.filter(pk__in=[key for (key,) in latest]).values("session")
    groups = defaultdict(list)
    for entry in recent.filter(session__in=sessions).select_related("session"):
        groups[not entry.data["left_out"], entry.session.agent].append(entry)
    for (is_mended, agent), entries in sorted(groups.items()):
        last, texts = entries[-1], dict.fromkeys(entry.data["text"] for entry in entries)
        text = f"Last in {last.session}, {since(last.created_at)} ago. {Truncator(' '.join(texts)).chars(CHARACTERS)}"
        what, state = ("mended", "noted") if is_mended else ("left out", "failed")
        yield Concern(f"Tools of {agent} are {what}", text, last.session, state=state)
