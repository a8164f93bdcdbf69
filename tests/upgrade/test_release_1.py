from collections import Counter

import pytest

from tests.support.waiting import eventually

from . import release_1
from .database import GO_ON, stored
from .jobs import finish_jobs

pytestmark = [pytest.mark.programs, pytest.mark.full, pytest.mark.ci]


@pytest.fixture
def site(released_site, model):
    release_1.script(model)
    return released_site(1, release_1.LAST_MIGRATION)


def sessions():
    """Each one's id by its prompt."""
    rows = [row["fields"] for row in stored(1)["rows"]]
    return {row["prompt"][1:-1]: row["session"] for row in rows if "prompt" in row}


def test_every_turn_that_release_1_parked_is_finished_after_the_upgrade(site, model):
    def calls(query):
        return site.api.get(f"calls?{query}").json()["results"]

    (site.folder / GO_ON).touch()
    site.serve()  # which migrates
    assert {call["kind"] for call in calls("") if not call["result"]} >= {"tool", "permission", "deferred", "remote"}

    finish_jobs(site, stored(1)["jobs"])
    for approval in calls("kind=permission"):
        site.api.post(f"calls/{approval['id']}/approve").raise_for_status()
    (unknown,) = eventually(lambda: calls("state=unknown"))
    site.api.post(f"calls/{unknown['id']}/resolve", json={"output": "by hand"}).raise_for_status()
    site.api.post(f"sessions/{sessions()['Finish at once.']}/turns", json={"prompt": model.script("Still here.")})

    for session in sessions().values():
        site.turn_when(session, "completed")
    read = {
        prompt: model.requests_for(prompt)[-1].results for prompt in release_1.SCRIPTS.keys() - {release_1.DELEGATED}
    }
    assert read.pop("Wait for a command's approval.")[0].startswith("commanded\n")
    assert read == {
        "Finish at once.": ["<before>"],
        "Wait for an idempotent handler.": ["<again>"],
        "Wait for a handler.": ["by hand"],
        "Wait for an approval.": ["<approved>"],
        "Wait for three jobs.": ["built", "/result", "The call failed: /failure"],
        "Wait for a remote agent.": ["Refunded far away."],
    }
    assert Counter(start["value"] for start in site.starts()) == {"again": 1, "approved": 1, "far": 1}
    remote = calls("kind=remote")[0]["id"]
    accepted = f"Delivery.objects.filter(call='{remote}', verdict__in=['accepted', 'duplicate']).exists()"
    eventually(lambda: site.manage("shell", "-v0", "-c", f"print({accepted})") == "True\n")


def test_what_release_1_stored_is_searchable_after_the_upgrade(site):
    def found(page, **query):
        text = site.http.get(f"/admin/sessions_app/{page}/", params=query).text
        return {prompt for prompt, session in sessions().items() if session in text}

    site.serve("--no-worker")
    site.log_in()

    assert found("session", q="THREE jobs") == {"Wait for three jobs."}
    assert found("session", q="wait approval") == {"Wait for an approval.", "Wait for a command's approval."}
    assert found("pendingcall", q="commanded") == {"Wait for a command's approval."}
