"""The turns in release 1's database: a prompt for each, and the steps that the model takes on it."""

from sdk_bridge.testing import call

from .database import GO_ON

LAST_MIGRATION = "0001_initial"
DELEGATED = "Refund it for the caller."

SCRIPTS = {
    "Finish at once.": [call("look", value="before"), "Finished."],
    "Wait for an idempotent handler.": [call("look", value="again", until=GO_ON)],
    "Wait for a handler.": [call("charge", value="once", until=GO_ON)],
    "Wait for an approval.": [call("refund", value="approved")],
    "Wait for a command's approval.": [call("bash", command="echo commanded", description="-")],
    "Wait for three jobs.": [[call("build", value=route) for route in ("", "/result", "/failure")]],
    "Wait for a remote agent.": [call("ask", message=DELEGATED)],
    DELEGATED: [call("refund", value="far"), "Refunded far away."],
}


def script(model):
    for prompt, steps in SCRIPTS.items():
        model.script(*steps, prompt=prompt)
