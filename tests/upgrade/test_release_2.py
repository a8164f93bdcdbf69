from collections import Counter

import httpx
import pytest

from tests.support.deployment import kill
from tests.support.files import png
from tests.support.headless import Headless, Owner
from tests.support.waiting import eventually

from . import release_2
from .database import GO_ON, stored
from .jobs import finish_jobs

pytestmark = [pytest.mark.programs, pytest.mark.full, pytest.mark.ci]

STORED = stored(2)
SESSIONS = {turn["prompt"]: key for key, session in STORED["shown"].items() for turn in session["turns"]}


@pytest.fixture
def watched():
    """The watched server, restarted with the journal that it had."""
    with Headless() as server:
        (journal := server.journal(STORED["watched"])).parent.mkdir(parents=True)
        journal.write_text(STORED["journal"])
        yield server


@pytest.fixture
def site(released_site, watched, model):
    release_2.script(model, is_upgraded=True)
    return released_site(2, release_2.LAST_MIGRATION, **release_2.environment(watched))


def test_the_database_has_an_open_call_of_every_kind():
    calls = [call for session in STORED["shown"].values() for call in session["calls"]]

    assert {kind for _, kind, state in calls if state != "settled"} == {
        *("tool", "permission", "deferred", "remote", "command", "question", "timer", "event", "agent", "client")
    }


def test_all_that_release_2_stored_opens_and_every_parked_turn_finishes(site, watched, model):
    server = site.serve("--no-worker")  # which migrates
    assert release_2.shown(site) == STORED["shown"]
    files = STORED["shown"][SESSIONS["Compare the pictures."]]["files"]
    assert [site.api.get(httpx.URL(site.url).join(url)).content for url in files] == [png(1), png(2)]
    assert len(site.api.get("sessions?metadata.tenant=acme").json()["results"]) >= len(release_2.OF_WORKER)
    kill(server)

    (site.folder / GO_ON).touch()
    with Owner(watched, model) as owner:
        owner.resume(STORED["watched"], continue_pending_work=True)
        site.serve()
        answer_from_outside(site)
        act_as_an_operator(site)
        for session in set(SESSIONS.values()):
            site.turn_when(session, "completed")

    shown = release_2.shown(site)
    assert {turn["state"] for session in shown.values() for turn in session["turns"]} == {"completed"}
    assert shown.keys() == STORED["shown"].keys()  # no remote agent or sub-agent was started again
    assert [turn["output"] for turn in shown[SESSIONS["Be watched."]]["turns"]] == ["Seen.", "Steered."]
    check_what_the_model_read(model)
    ran = ["again", "approved", "queued", "far", "first", "paid", "child", "pictured", "book", "steered"]
    assert Counter(start["value"] for start in site.starts()) == dict.fromkeys(ran, 1)
    mailed = SESSIONS["Owe a hook."]
    assert eventually(site.hooks_heard) == {mailed: [shown[mailed]["turns"][0]["id"]]}
    [priced] = (turn["usage"] for turn in shown[SESSIONS["Compare the pictures."]]["turns"])
    cost = (2 * priced["input_tokens"] + 8 * priced["output_tokens"]) / 1e6
    assert (priced["requests"], float(priced["cost"])) == (3, pytest.approx(cost))


def answer_from_outside(site):
    """Use the addresses and ids that release 2 handed out."""
    finish_jobs(site, STORED["jobs"])
    events = [{"key": "shipped", "output": "shipped late"}, {"key": "paid", "output": "again", "event_id": "e1"}]
    assert [site.api.post("events", json=each).json()["verdict"] for each in events] == ["accepted", "duplicate"]

    told = STORED["told"]
    place = {"id": "mine", "role": "tool", "toolCallId": told["tool_call"], "content": "Oslo"}
    assert release_2.chat(site, "tool", place)["result"] == "Located."
    day = {"interruptId": told["interrupt"], "status": "resolved", "payload": "Monday"}
    assert release_2.chat(site, "question", resume=[day])["result"] == "Booked."
    task = release_2.send_over_a2a(site, "Red", taskId=told["task"])
    assert (task["id"], task["artifacts"][0]["parts"][0]["text"]) == (told["task"], "Painted.")


def act_as_an_operator(site):
    def act(call, verb, **body):
        site.api.post(f"calls/{call['id']}/{verb}", json=body).raise_for_status()

    for approval in site.api.get("calls?kind=permission&state=pending").json()["results"]:
        act(approval, "approve")
    for prompt, answer in {"Wait for an answer.": "That one", "Wait for an A2A agent.": "Large"}.items():
        query = {"session": SESSIONS[prompt], "kind": "question"}
        act(*site.api.get("calls", params=query).json()["results"], "answer", answer=answer)
    for prompt in [*release_2.CUT_SHORT, "Wait for a handler."]:
        act(site.call_when(SESSIONS[prompt], "unknown"), "resolve", output="by hand")
    site.api.post(f"turns/{site.turn(SESSIONS[release_2.FAILS_ONCE])['id']}/retry").raise_for_status()


def check_what_the_model_read(model):
    def last(prompt):
        return [request for request in model.requests if prompt in request.messages[1][1]][-1]

    assert last("Wait for a command's approval.").results[0].startswith("commanded\n")
    assert "by hand" in last("Have a command cut short.").results[0]
    assert "The sleep is over" in last("Wait for a timer.").results[0]
    assert last("Compare the pictures.").files == [png(1), png(2)]
    book = model.requests_for("Return the book.")[-1]
    assert (book.text.count(release_2.SUMMARY), "<page 1>" in book.text, book.results[-1]) == (1, False, "<book>")
    expected = {
        "Have an unknown outcome.": ["by hand"],
        "Wait for an idempotent handler.": ["<again>"],
        "Wait for a handler.": ["by hand"],
        "Wait for an approval.": ["<approved>", "<queued>"],
        "Wait for three jobs.": ["built", "/result", "The call failed: /failure"],
        "Wait for a remote agent.": ["Refunded far away."],
        "Wait for an A2A agent.": ["Sized far away."],
        "Ask the agent that called.": ["Large"],
        "Ask the A2A client.": ["Red"],
        "Wait for an answer.": ["That one"],
        "Wait for an event.": ["shipped late"],
        "Claim an early event.": ["<first>", "paid early"],
        "Wait for a sub-agent.": ["Refunded by the child."],
        "Use the front end's tool.": ["Oslo"],
        "Interrupt the chat.": ["Monday"],
        "Be watched.": ["<watched>", "<steered>"],
        release_2.FAILS_ONCE: ["<kept>"],
    }
    assert {prompt: last(prompt).results for prompt in expected} == expected
