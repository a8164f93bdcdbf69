"""What the REST API reads of every stored session: its transcript, its events, its sums and its turns' streams."""

import hashlib
import json
import re

from sessions_app import engine
from sessions_app.models import Session

MOMENT = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|\+00:00)")  # loading a release's rows moves their times


def readings(api):
    """A digest of each reading, by its path."""
    found = {"usage": api.get("/api/v1/usage").json()}
    for session in Session.objects.order_by("pk"):
        path = f"/api/v1/sessions/{session.pk}"
        found[f"{session.pk}/messages"] = api.get(f"{path}/messages").json()
        found[f"{session.pk}/events"] = list(_pages(api, f"{path}/events"))
        found[f"{session.pk}/usage"] = [turn["usage"] for turn in api.get(path).json()["turns"]]
        for turn in session.turns.exclude(ended_at=None):
            found[f"{turn.pk}/stream"] = [event.model_dump(mode="json") for event in engine.follow(turn)]
    texts = {path: MOMENT.sub("", json.dumps(value, sort_keys=True)) for path, value in found.items()}
    return {path: hashlib.sha256(text.encode()).hexdigest()[:12] for path, text in texts.items()}


def _pages(api, path):
    cursor = 0
    while cursor is not None:
        yield (page := api.get(path, {"cursor": cursor, "limit": 7}).json())
        cursor = page["next_cursor"]
