"""Agents that keep their own model's name and `Provider`, which the `layover` fixture would replace."""

from contextlib import ExitStack
from dataclasses import replace

import pytest

from sessions_app import engine
from sessions_app.agents import Provider
from sessions_app.declarations import registry
from tests.engine.calls.mcp.conftest import far  # noqa: F401
from tests.support.models import inspecting_proxy

WIRES = {
    "completions": ("gemini-3-pro", {}),
    "responses": ("gpt-5.4", {"wire_api": "responses"}),
    "anthropic": ("claude-sonnet-4.5", {"type": "anthropic"}),
}


@pytest.fixture
def wire():
    """The wire that `declare` uses."""
    return "completions"


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("every_wire"):
        metafunc.parametrize("wire", WIRES)


@pytest.fixture
def declare(layover, wire):
    """Declares the agent with a provider at the scripted model's address. A later declaration replaces it."""

    def declare(agent, model=None, **fields):
        usual_model, usual_fields = WIRES[wire]
        provider = Provider(**{"base_url": layover.model.url, **usual_fields, **fields})
        stack.enter_context(
            registry.registered(declared := replace(agent, model=model or usual_model, provider=provider))
        )
        return declared

    with ExitStack() as stack:
        yield declare


@pytest.fixture
def start(layover):
    """Starts a session of a declared agent, and returns its turn once that has parked, ended or has to wait."""

    def start(agent, *steps, prompt=""):
        session = engine.start_session(agent, layover.model.script(*steps, prompt=prompt))
        return layover.resume(session.turns.get())

    return start


@pytest.fixture
def always_restore(layover, monkeypatch):
    """From the call on, no session stays loaded from one checkpoint to the next."""

    def always_restore():
        layover.runtimes.cache.unload_all()
        monkeypatch.setattr("sessions_app.origins.copilot.cache.MAX_SECONDS", -1)

    return always_restore


@pytest.fixture
def route_to(monkeypatch, tmp_path):
    """Leads every https host to a server on loopback, through a proxy with a CA of its own."""

    def route_to(server):
        proxy = stack.enter_context(inspecting_proxy(server))
        proxy.ca.cert_pem.write_to_path(tmp_path / "ca.pem")
        for name in ("https_proxy", "NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        return proxy

    with ExitStack() as stack:
        yield route_to


@pytest.fixture
def internet(layover, route_to):
    """Every https host leads to the scripted model."""
    return route_to(layover.model)
