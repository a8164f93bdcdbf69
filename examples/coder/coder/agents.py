import os
from base64 import b64encode
from dataclasses import replace
from datetime import timedelta

from sessions_app.agents import Agent, ApprovalRequest, Provider, ToolContext, tool
from sessions_app.models import Session

from .checkouts import checkout_for
from .stand_ins.ci import start_build
from .stand_ins.runner import Changes

READING_TOOLS = ("view", "glob", "grep")


# If the process dies in here, this runs again. CI starts one build for each key.
@tool(needs_approval=True, deferred=True, idempotent=True, deadline=timedelta(days=1))
def run_ci(ctx: ToolContext) -> None:
    """Send all your changes to CI, and wait until it has run the tests before and after applying them."""
    changes: Changes = {}
    for file in Session.objects.get(pk=ctx.session_id).changed_files():
        if file.status == "deleted":
            changes[file.path] = None
        elif file.is_link:
            raise ValueError(f"CI takes no symbolic links. Remove {file.path!r}, and try again.")
        else:
            changes[file.path] = {"base64": b64encode(file.data).decode(), "mode": file.mode}
    start_build(changes, webhook_url=f"{ctx.callback_url}/result", idempotency_key=ctx.idempotency_key)


def allow_reading(request: ApprovalRequest) -> bool | None:
    """Approve the tools that only read, and leave all others to a person.

    No shell command is approved by its text: even `python3 -m unittest` runs whatever the model has written.
    """
    return True if request.name in READING_TOOLS else None


def with_provider(agent: Agent, session: Session) -> Agent:
    return replace(agent, provider=Provider(base_url=os.environ["MODEL_URL"], api_key=os.environ.get("MODEL_KEY", "")))


coder = Agent(
    "coder",
    model=os.environ.get("MODEL", "scripted"),
    instructions="You mend failing tests in the repository in your working folder. Begin with your skill for that.",
    builtin_tools=[*READING_TOOLS, "create", "edit", "bash"],
    tools=[run_ci],
    working_folder=checkout_for,
    skills=["skills"],
    repo_instructions=True,
    approval_rule=allow_reading,
    configure=with_provider,
)
