"""A worker's Copilot runtimes."""


def started_for(supervisor, agent):
    """Return the runtime that the agent's next session would get, which starts it if need be."""
    with supervisor.place_for(agent, "") as active:
        return active
