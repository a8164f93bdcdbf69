import json
import uuid
from dataclasses import replace

import pytest

from sessions_app.agents import Ask, tool
from tests.support.rows import user_with
from tests.support.shop import agent_with, sub_agent


@tool
def ask(question: str, choices: list[str] = ()) -> Ask:
    return Ask(question, choices=choices)


@tool(needs_approval=True, approver="owner")
def pay(cents: int) -> str:
    return f"<paid {cents}>"


class Caller:
    """Speaks JSON-RPC as it is on the wire."""

    def __init__(self, client, model):
        self.client, self.model = client, model

    def post(self, method, params, version="1.0"):
        body = json.dumps({"jsonrpc": "2.0", "id": 7, "method": method, "params": params})
        return self.client.post("/agents/shop/a2a", body, headers={"A2A-Version": version})

    def answer(self, method, version="1.0", **params):
        body = json.loads(self.post(method, params, version).getvalue())
        assert (body["jsonrpc"], body["id"]) == ("2.0", 7)
        return body

    def __call__(self, method, **params):
        body = self.answer(method, **params)
        assert "result" in body, body
        return body["result"]

    def error(self, method, **params):
        error = self.answer(method, **params)["error"]
        assert error["message"] and all("@type" in detail for detail in error["data"])
        return error["code"]

    def message(self, text="Hi.", configuration=None, **fields):
        message = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [{"text": text}], **fields}
        return {"message": message, "configuration": {"returnImmediately": True, **(configuration or {})}}

    def start(self, *steps, **fields):
        return self("SendMessage", **self.message(self.model.script(*steps), **fields))["task"]["id"]

    def reply(self, task_id, text, **fields):
        return self.answer("SendMessage", **self.message(text, taskId=task_id, **fields))

    def status(self, task_id):
        """Its state, and its words."""
        status = self("GetTask", id=task_id)["status"]
        return status["state"].removeprefix("TASK_STATE_"), status.get("message", {"parts": [{"text": ""}]})["parts"][
            0
        ]["text"]

    def stream(self, method, version="1.0", **params):
        response = self.post(method, params, version)
        assert response["Content-Type"] == "text/event-stream"
        for chunk in response:
            yield from (
                json.loads(line[6:])["result"] for line in chunk.decode().splitlines() if line.startswith("data: ")
            )


@pytest.fixture
def served(layover, shop):
    tools = *shop.agent.tools, ask, pay, sub_agent("scout", ask)
    agent = agent_with(*tools, serve_remote=True, description="Sells things.", instructions="The secret recipe.")
    layover.use(replace(agent, name="other"))
    return layover.use(agent)


@pytest.fixture
def caller_with(layover, served, api_as):
    return lambda *permissions: Caller(api_as(user_with(*permissions)), layover.model)


@pytest.fixture
def a2a(caller_with):
    return caller_with("delegate_session")
