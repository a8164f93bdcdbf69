"""Reading AG-UI streams: with the real `@ag-ui/client`, and with a few lines that are as strict about order."""

import json
import shutil
import subprocess
import uuid
from pathlib import Path
from types import SimpleNamespace

from .npm import installed


def client_folder():
    return installed("ag-ui", "@ag-ui/client", "1.0.5")


class RealClient:
    def __enter__(self):
        command = [shutil.which("node"), Path(__file__).with_name("ag_ui_client.mjs"), client_folder()]
        self._node = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        return self

    def __exit__(self, *exception):
        self._node.kill()
        self._node.communicate()

    def run(self, on_event=lambda event: None, **command):
        print(json.dumps(command), file=self._node.stdin, flush=True)
        events = []
        while "event" in (line := json.loads(self._node.stdout.readline())):
            events.append(line["event"])
            on_event(line["event"])
        return SimpleNamespace(events=events, **line)


class Reader:
    """What a client has, after any number of connections."""

    def __init__(self):
        self.messages, self.events, self.last_id, self._open = {}, [], "", set()

    def take(self, event, key=""):
        self.events.append(event)
        self.last_id = key or self.last_id
        name = event.get("messageId") or event.get("toolCallId")
        match event["type"]:
            case "RUN_STARTED":
                self._open.clear()
            case "MESSAGES_SNAPSHOT":
                assert not self._open
                self.messages = by_id(event["messages"])
            case "TEXT_MESSAGE_START" | "TOOL_CALL_START":
                assert name not in self.messages
                assert not self._open
                self.messages[name] = (event.get("role") or event["toolCallName"], "")
                self._open.add(name)
            case "TEXT_MESSAGE_CONTENT" | "TOOL_CALL_ARGS":
                assert name in self._open
                assert event["delta"]
                self.messages[name] = (self.messages[name][0], self.messages[name][1] + event["delta"])
            case "TEXT_MESSAGE_END" | "TOOL_CALL_END":
                self._open.remove(name)
            case "TOOL_CALL_RESULT":
                assert name not in self.messages
                assert event["toolCallId"] in self.messages
                self._add_result(name, event["toolCallId"], event["content"])
            case "RUN_FINISHED" | "RUN_ERROR":
                assert not self._open

    def _add_result(self, name, call, content):
        """As in the real client, it goes with its call, ahead of any later text."""
        reply, messages = call.rpartition(":")[0], list(self.messages.items())
        last = max(index for index, (key, _) in enumerate(messages) if key.startswith(f"{reply}:"))
        messages.insert(last + 1, (name, ("tool", content)))
        self.messages = dict(messages)

    def read(self, source, until=lambda reader: False):
        """`source` gives events with their ids, and can be read on from where this stops."""
        for event, key in source:
            self.take(event, key)
            if until(self):
                break
        return self

    @property
    def said(self):
        return list(self.messages.values())

    @property
    def waiting(self):
        return next((event["value"] for event in reversed(self.events) if event["type"] == "CUSTOM"), [])

    def has(self, text):
        return any(text in content for _, content in self.said)


def by_id(messages):
    """AG-UI's messages in the form that a `Reader` keeps."""
    found = {}
    for message in messages:
        if message.get("content"):
            found[message["id"]] = (message["role"], message["content"])
        for each in message.get("toolCalls") or ():
            found[each["id"]] = (each["function"]["name"], each["function"]["arguments"])
    return found


def plain(event):
    return json.loads(event.model_dump_json(by_alias=True))


def events_in(response):
    """Of Django's test client or of httpx, each with its id."""
    assert response.status_code == 200, response.read() if hasattr(response, "read") else response.content
    if hasattr(response, "iter_lines"):
        lines = response.iter_lines()
    else:
        pieces = response.streaming_content if response.streaming else [response.content]
        lines = (line for piece in pieces for line in piece.decode().split("\n"))
    key = ""
    for line in lines:
        if line.startswith("id: "):
            key = line.removeprefix("id: ")
        elif line.startswith("data: "):
            yield json.loads(line.removeprefix("data: ")), key
            key = ""


def user(text, key=None):
    return {"id": key or uuid.uuid4().hex, "role": "user", "content": text}
