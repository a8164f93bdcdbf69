"""The turns in release 2's database: a prompt for each, and the steps that the model takes on it."""

import re
import uuid

from sdk_bridge.providers.step import SUMMARISER
from sdk_bridge.testing import Fail, call
from tests.support import headless
from tests.support.ag_ui import Reader, events_in

from .database import GO_ON, PORT

COMMIT = "a971e8741b4a793851ad15e3133da65a8bc31f5b"
LAST_MIGRATION = "0039_unfinished_turns_index"
PAGES, SUMMARY = 8, "Some pages were read."
LOCATE = {"name": "locate", "description": "Where the user is.", "parameters": {"type": "object"}}
# It leaves a file in the session's folder, and runs until its worker is killed.
ENDLESS_COMMAND = "touch started; sleep 600"


def read_on(request):
    if SUMMARISER in request.text:
        return SUMMARY
    last = max(map(int, re.findall(r"<page (\d+)>", request.text)), default=0)
    return call("page", number=last + 1) if last < PAGES else "Read it all."


# The first kill cuts these short, so their outcomes are stored as unknown.
CUT_SHORT = {
    "Have an unknown outcome.": [call("charge", value="unknown", until=GO_ON)],
    "Have a command cut short.": [call("bash", command=ENDLESS_COMMAND, description="-")],
}
OF_WORKER = {
    "Finish at once.": [call("look", value="before"), "Finished."],
    "Wait for an idempotent handler.": [call("look", value="again", until=GO_ON)],
    "Wait for a handler.": [call("charge", value="once", until=GO_ON)],
    "Wait for an approval.": [call("refund", value="approved")],
    "Wait for a command's approval.": [call("bash", command="echo commanded", description="-")],
    "Wait for three jobs.": [[call("build", value=route) for route in ("", "/result", "/failure")]],
    "Wait for a remote agent.": [call("ask", message="Refund it for the caller.")],
    "Wait for an A2A agent.": [call("a2a", message="Ask the agent that called.")],
    "Wait for an answer.": [call("question", value="Which?")],
    "Wait for an event.": [call("await_event", value="shipped")],
    "Claim an early event.": [call("refund", value="first"), call("await_event", value="paid")],
    "Wait for a sub-agent.": [call("scout", message="Refund it for the parent.")],
}
SCRIPTS = {
    **CUT_SHORT,
    **OF_WORKER,
    "Wait for a timer.": [call("nap", value="nap", seconds=6)],
    "Wait behind another turn.": [call("look", value="queued")],
    "Refund it for the caller.": [call("refund", value="far"), "Refunded far away."],
    "Ask the agent that called.": [call("question", value="Which size?"), "Sized far away."],
    "Refund it for the parent.": [call("refund", value="child"), "Refunded by the child."],
    "Ask the A2A client.": [call("question", value="Which colour?"), "Painted."],
    "Compare the pictures.": [call("label"), call("refund", value="pictured")],
    "Read the book.": [read_on] * (PAGES + 1),
    "Return the book.": [call("refund", value="book")],
    "Owe a hook.": ["Hooked."],
    "Use the front end's tool.": [call("locate"), "Located."],
    "Interrupt the chat.": [call("question", value="Which day?"), "Booked."],
    "Be watched.": [call("look", value="watched"), "Seen."],
    "Be steered.": [call("refund", value="steered"), "Steered."],
}
FAILS_ONCE = "Fail, and be retried."


def script(model, *, is_upgraded):
    model.strict = False  # a watched server's own requests have keys that providers refuse
    for prompt, steps in SCRIPTS.items():
        model.script(*steps, prompt=prompt)
    model.script(call("look", value="kept"), "Retried." if is_upgraded else Fail(400), prompt=FAILS_ONCE)


def environment(server):
    """Of the site, before and after the upgrade. It is its own remote agent."""
    return {
        "LAYOVER_AGENTS": "tests.support.deployed_agents,tests.upgrade.agents",
        "LAYOVER_SECRET_KEY": "the-secret-key-of-the-site-that-is-upgraded",
        "LAYOVER_LEASE_SECONDS": 4,
        "A2A_URL": f"http://127.0.0.1:{PORT}/agents/helper",
        "CHAT": 1,
        "WATCHED_ADDRESS": server.address,
        "WATCHED_TOKEN": headless.TOKEN,
    }


def chat(site, thread, *messages, **more):
    """Make one AG-UI run, and return its last event."""
    run = {"threadId": thread, "runId": uuid.uuid4().hex, "messages": messages, **more}
    with site.api.stream("POST", f"{site.url}/agents/chat/ag-ui", json=run) as response:
        return Reader().read(events_in(response)).events[-1]


def send_over_a2a(site, text, **fields):
    """Send a message as an A2A client, and return the task once it has ended or asks something."""
    message = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [{"text": text}], **fields}
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
    answer = site.api.post(f"{site.url}/agents/helper/a2a", json=body, headers={"A2A-Version": "1.0"})
    return answer.json()["result"]["task"]


def shown(site):
    """What the REST API shows of each session, without the times, which move when the rows are loaded."""

    def of_session(key):
        turns = site.api.get(f"sessions/{key}").json()["turns"]
        messages = site.api.get(f"sessions/{key}/messages").json()["results"]
        return {
            "turns": [{name: turn[name] for name in ("id", "prompt", "state", "output", "usage")} for turn in turns],
            "calls": [[each["id"], each["kind"], each["state"]] for turn in turns for each in turn["calls"]],
            "messages": [{name: each[name] for name in ("id", "role", "text", "tool")} for each in messages],
            "files": [file["url"] for each in messages for file in each["attachments"]],
        }

    return {each["id"]: of_session(each["id"]) for each in site.api.get("sessions").json()["results"]}
