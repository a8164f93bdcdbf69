"""A2A between real processes, with the official SDK on the other side."""

import asyncio
import os
import re
import subprocess
import sys
import uuid
from contextlib import ExitStack

import httpx
import psutil
import pytest
from a2a import types as pb
from a2a.client import ClientConfig, ClientFactory
from a2a.client.card_resolver import parse_agent_card
from a2a.client.errors import A2AClientError
from a2a.utils import errors

from sdk_bridge.testing import Slow, call
from tests.support.a2a_peer import COMPLETES, ECHOES, NEW, OLD, WORKS, A2APeer, asks, old_sdk, script
from tests.support.deployment import ROOT, TOKEN, kill
from tests.support.peers import fake_peer
from tests.support.waiting import eventually

pytestmark = [pytest.mark.programs, pytest.mark.full]

State = pb.TaskState
OLD_CLIENT = """
import asyncio, sys, httpx
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory, create_text_message_object
from a2a.types import TaskQueryParams

async def main(url, token, prompt):
    http = httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=60, trust_env=False)
    client = ClientFactory(ClientConfig(httpx_client=http)).create(await A2ACardResolver(http, url).get_agent_card())
    task = [task async for task, _ in client.send_message(create_text_message_object(content=prompt))][-1]
    print(task.status.state.value, task.status.message.parts[0].root.text)
    answer = create_text_message_object(content="Red").model_copy(update={"task_id": task.id})
    task = [task async for task, _ in client.send_message(answer)][-1]
    assert task.artifacts == (await client.get_task(TaskQueryParams(id=task.id))).artifacts
    print(task.status.state.value, task.artifacts[0].parts[0].root.text)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.parametrize(("version", "way"), [(NEW, "push"), (NEW, "poll"), (OLD, "push")])
def test_a_parent_that_is_killed_resumes_once(deploy, model, version, way):
    """One task asks a question across the kill. The other ends while nobody listens."""
    with A2APeer(version) as peer:
        site = deploy(A2A_URL=f"{peer.url}/{way}")
        server, (hold, go) = site.serve(), peer.gate()
        plain = site.start(call("a2a", message=script(WORKS, hold, ["artifact", "a", "<", "7>"], COMPLETES)), "Heard.")
        asking = site.start(call("a2a", message=script(asks("Which?"), ECHOES, COMPLETES)), "Heard.")
        question = eventually(lambda: [each for each in site.turn(asking)["calls"] if each["kind"] == "question"])[0]
        eventually(lambda: len(peer.notes("starts")) == 2)

        kill(server)
        go()
        site.serve()
        site.api.post(f"calls/{question['id']}/answer", json={"answer": "Red"}).raise_for_status()

        assert [site.turn_when(each, "completed")["output"] for each in (plain, asking)] == ["Heard."] * 2
        assert sorted(request.results for request in model.requests if request.results) == [["<7>"], ["<Red>"]]
        assert (question["question"], len(peer.notes("starts")), "Traceback" in site.log) == ("Which?", 2, False)


def manuals_client():
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/a2a.md").read_text(), re.DOTALL)[-1]
    exec(code.replace("analyst", "helper"), names := {})
    return names["ask"]


class Official:
    """The SDK's client, for code that does not await."""

    def __init__(self, runner, site, version, **config):
        http = httpx.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60, trust_env=False)
        card = parse_agent_card(site.http.get("/agents/helper/.well-known/agent-card.json").json())
        card.supported_interfaces.sort(key=lambda each: each.protocol_version != version)
        del card.supported_interfaces[1:]
        self.run, self.client = runner.run, ClientFactory(ClientConfig(httpx_client=http, **config)).create(card)

    def __getattr__(self, name):
        return lambda request: self.run(getattr(self.client, name)(request))

    def each(self, events):
        async def following():
            return await anext(events, None)

        return iter(lambda: self.run(following()), None)

    def send(self, text, **fields):
        message = pb.Message(message_id=uuid.uuid4().hex, role=pb.Role.ROLE_USER, parts=[pb.Part(text=text)], **fields)
        return list(self.each(self.client.send_message(pb.SendMessageRequest(message=message))))

    def subscribe(self, task_id):
        return self.each(self.client.subscribe(pb.SubscribeToTaskRequest(id=task_id)))


@pytest.mark.parametrize("version", [NEW, OLD])
def test_the_official_client_drives_every_method_across_a_kill(site, model, version, capsys):
    with asyncio.Runner() as runner, fake_peer() as hook:
        streaming = Official(runner, site, version)
        blocking = Official(runner, site, version, streaming=False)
        polling = Official(runner, site, version, streaming=False, polling=True)

        first, *_, last = streaming.send(model.script(call("question", value="Which?"), "Done."))
        task, status = first.task, last.status_update.status
        assert (status.state, status.message.parts[0].text) == (State.TASK_STATE_INPUT_REQUIRED, "Which?")
        for name in ("kept", "deleted"):
            config = pb.TaskPushNotificationConfig(task_id=task.id, id=name, url=f"{hook.url}/{name}", token="t")
            assert polling.create_task_push_notification_config(config) == config
        assert (
            polling.get_task_push_notification_config(
                pb.GetTaskPushNotificationConfigRequest(task_id=task.id, id="deleted")
            )
            == config
        )
        polling.delete_task_push_notification_config(
            pb.DeleteTaskPushNotificationConfigRequest(task_id=task.id, id="deleted")
        )
        cut = streaming.subscribe(task.id)
        assert next(cut).task.status == status

        kill(site.server)
        with pytest.raises(A2AClientError):
            next(cut)
        site.serve()

        assert polling.get_task(pb.GetTaskRequest(id=task.id)).status == status
        configs = polling.list_task_push_notification_configs(
            pb.ListTaskPushNotificationConfigsRequest(task_id=task.id)
        )
        assert [each.id for each in configs.configs] == ["kept"]
        next(following := streaming.subscribe(task.id))
        [answered] = blocking.send("Red", task_id=task.id)
        *_, artifact, ending = following
        assert (answered.task.status.state, model.requests[-1].results) == (State.TASK_STATE_COMPLETED, ["Red"])
        assert (artifact.artifact_update.artifact.parts[0].text, ending.status_update.status) == (
            "Done.",
            answered.task.status,
        )
        eventually(lambda: any("Done." in str(each.body) for each in hook.requests))
        assert [each.path for each in hook.requests if "Done." in str(each.body)] == ["/kept"]

        [second] = polling.send(model.script(call("refund", value="a")), context_id=task.context_id)
        assert polling.cancel_task(pb.CancelTaskRequest(id=second.task.id)).status.state == State.TASK_STATE_CANCELED
        with pytest.raises(errors.TaskNotCancelableError):
            polling.cancel_task(pb.CancelTaskRequest(id=task.id))
        with pytest.raises(errors.TaskNotFoundError):
            polling.get_task(pb.GetTaskRequest(id="none"))
        assert not polling.get_extended_agent_card(pb.GetExtendedAgentCardRequest()).capabilities.extended_agent_card
        if version == NEW:
            listed = polling.list_tasks(pb.ListTasksRequest(context_id=task.context_id))
            assert [each.id for each in listed.tasks] == [second.task.id, task.id]
            runner.run(manuals_client()(site.url, TOKEN, model.script(Slow(6, "After a silence."))))
            assert "After a silence." in capsys.readouterr().out
        else:
            prompt = model.script(call("question", value="Colour?"), "Painted.")
            command = [sys.executable, "-c", OLD_CLIENT, f"{site.url}/agents/helper", TOKEN, prompt]
            said = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(old_sdk())}, text=True)
            assert said == "input-required Colour?\ncompleted Painted.\n"
    assert ([start["value"] for start in site.starts()].count("Which?"), "Traceback" in site.log) == (1, False)


def test_blocking_sends_hold_no_thread_and_a_huge_body_gets_a_json_rpc_error(deploy):
    site = deploy()
    web, url = psutil.Process(site.serve("--no-worker").pid), f"{site.url}/agents/helper/a2a"

    def body(number):
        message = {"messageId": f"{number}", "role": "user", "parts": [{"kind": "text", "text": "Hi."}]}
        return {"jsonrpc": "2.0", "id": number, "method": "message/send", "params": {"message": message}}

    with ExitStack() as stack:
        waiting = [stack.enter_context(site.api.stream("POST", url, json=body(number))) for number in range(40)]
        assert {each.status_code for each in waiting} == {200}
        eventually(lambda: web.num_threads() < 20, 20)

        huge = site.api.post(url, content=(bytes(2**20) for _ in range(17)))

    assert (huge.status_code, huge.json()["error"]["code"]) == (413, -32600)
