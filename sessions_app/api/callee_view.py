"""The base view of the routes on which remote agents delegate to an agent here."""

from sessions_app import engine
from sessions_app.agents import Agent
from sessions_app.declarations import registry
from sessions_app.web.scope import scope_of

from .user_view import UserView


def served_agent(name: str) -> Agent:
    agent = registry.find(name)
    if not (agent and agent.serve_remote):
        raise engine.NotFound(f"No agent named {name[:80]!r} is served to remote callers.")
    return agent


class CalleeView(UserView):
    needs = {"GET": "delegate_session", "POST": "delegate_session"}  # a caller reaches only its own sessions

    def has_permission(self, codename: str) -> bool:
        """Accept the permission, or else `add_session`: whoever may start any session may start a served one."""
        has = super().has_permission
        return has(codename) or (has("add_session") and not scope_of(self.request).is_narrowed)
