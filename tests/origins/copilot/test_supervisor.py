import json

import jsonschema
import psutil
import pytest

from sdk_bridge.testing import call
from sessions_app import engine
from tests.support import clis
from tests.support.events import raw_events
from tests.support.runtimes import started_for
from tests.support.shop import agent_with, unload


@pytest.mark.parametrize("needed", [True, False])
def test_only_the_runtime_for_githubs_models_is_online_and_has_the_token(
    layover, switch_cli, configure, needed, supervisor
):
    configure(GITHUB_TOKEN="github_pat_for_tests")
    switch_cli(clis.cli())

    runtime = started_for(supervisor, agent_with(provider=None if needed else layover.model.provider)).runtime

    cli = psutil.Process(runtime.process.pid)
    assert ("github_pat_for_tests" in cli.environ().values()) is needed
    assert ("COPILOT_OFFLINE" in cli.environ(), runtime.has_gateway) == (not needed, not needed)
    assert "github_pat_for_tests" not in cli.cmdline()


def test_every_message_to_the_runtime_fits_the_schema_that_it_ships(layover, shop, tamper, tmp_path):
    tamper("nothing", str(tmp_path / "wire"))
    shell = call("bash", command="true", description="-")
    turn = layover.run(shop.agent, [call("look", value="a"), call("look"), shell, shell])
    unload(layover)
    for decide, approval in zip((engine.approve, engine.deny), turn.calls.open(), strict=True):
        decide(approval)
    layover.work()

    api = json.loads((clis.cli().parents[2] / "schemas/api.schema.json").read_text())
    described = dict(methods_in(api))
    sent = [json.loads(line) for line in (tmp_path / "wire").read_text().splitlines()]
    sent = [message for message in sent if "method" in message]
    for message in sent:
        if schema := described.get(message["method"]):
            jsonschema.Draft201909Validator({**schema, "definitions": api["definitions"]}).validate(message["params"])
    methods = {message["method"] for message in sent}
    assert methods - set(described) == {"session.create", "session.resume", "session.detach"}
    assert len(methods) == 12


def methods_in(node):
    if "rpcMethod" in node:
        yield node["rpcMethod"], node["params"]
    else:
        for name, child in node.items():
            yield from methods_in(child) if isinstance(child, dict) and name != "definitions" else ()


def test_a_full_runtime_gets_a_neighbour_which_is_stopped_once_it_is_empty(layover, shop, supervisor, monkeypatch):
    monkeypatch.setattr("sessions_app.origins.copilot.supervisor.MOST_SESSIONS", 2)
    monkeypatch.setattr("sessions_app.origins.copilot.supervisor.SPARE_SECONDS", 0)
    supervisor.stop()
    turns = [layover.run(shop.agent, call("refund", cents=1)) for _ in range(5)]
    supervisor.stop_spare()
    first, *others = supervisor.running
    assert [len(each.sessions) for each in (first, *others)] == [2, 2, 1]

    for turn in reversed(turns):
        engine.approve(turn.calls.get())
        assert layover.resume(turn).state == "completed"
    assert not raw_events(type="session.resume")  # each went on where it was loaded

    unload(layover)
    supervisor.stop_spare()
    assert (supervisor.running, [each.runtime.alive for each in (first, *others)]) == ([first], [True, False, False])


def test_sessions_that_are_yet_to_be_loaded_count_too(layover, shop, supervisor, monkeypatch):
    monkeypatch.setattr("sessions_app.origins.copilot.supervisor.MOST_SESSIONS", 1)
    agent = layover.use(shop.agent)

    with supervisor.place_for(agent, "one") as one, supervisor.place_for(agent, "other") as other:
        assert one is not other
    supervisor.stop()
