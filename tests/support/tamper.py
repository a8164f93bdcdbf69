"""Sits between a client and the real CLI, and adds a fault that the CLI cannot be made to show.

Usage: tamper.py FAULT JSON_ARGUMENT CLI [FLAGS]. A fault maps each message from the CLI to the
messages that the client gets instead.
"""

import json
import subprocess
import sys
import threading
import uuid
from pathlib import Path

from sdk_bridge.copilot.framing import frame, read_message

fault, argument, command = sys.argv[1], json.loads(sys.argv[2]), sys.argv[3:]
methods = {}


def event_of(message):
    return message["params"]["event"] if message.get("method") == "session.event" else {"type": None}


def beside(message, kind, data, **extra):
    event = {"id": str(uuid.uuid4()), "type": kind, "data": data, **extra}
    return {**message, "params": {**message["params"], "event": event}}


def protocol(message):
    if "protocolVersion" in (message.get("result") or {}):
        message["result"]["protocolVersion"] = argument
        if argument is None:
            del message["result"]["protocolVersion"]
    return [message]


def triple_events(message):
    return [message] * (3 if event_of(message)["type"] else 1)


def novelties(message):
    if event_of(message)["type"] != "assistant.message":
        return [message]
    event_of(message)["data"]["mood"] = "new"
    question = {"jsonrpc": "2.0", "id": "novel", "method": "novel.request", "params": message["params"]}
    return [beside(message, "session.novelty", {"n": 1}), question, message]


def stale_idle(message):
    after = ("session.resume", "assistant.turn_start", "external_tool.requested", "tool.execution_complete")
    idle = event_of(message)["type"] in after
    return [message, beside(message, "session.idle", {}, ephemeral=True)] if idle else [message]


def no_idle(message):
    """Both signs. With `assistant.idle` alone, the answer is whole, and a command runs in the background."""
    return [] if event_of(message)["type"] in ("assistant.idle", "session.idle") else [message]


def both_ways(message):
    """Every tool request arrives as an RPC request and as a broadcast."""
    if event_of(message)["type"] == "external_tool.requested":
        return [{"jsonrpc": "2.0", "id": "twin", "method": "tool.call", "params": event_of(message)["data"]}, message]
    if message.get("method") == "tool.call":
        broadcast = {"jsonrpc": "2.0", "method": "session.event", "params": message["params"]}
        return [beside(broadcast, "external_tool.requested", {**message["params"], "requestId": "twin"}), message]
    return [message]


def foreign_tool(message):
    if event_of(message)["type"] != "external_tool.requested":
        return [message]
    data = {"requestId": "foreign", "toolCallId": "foreign", "toolName": "not_ours", "arguments": {}}
    return [beside(message, "external_tool.requested", data), message]


def failing_resume(message):
    if "method" not in message and methods.get(message["id"]) == "session.resume":
        return [{"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32603, "message": "disk on fire"}}]
    return [message]


def nothing(message):
    return [message]


def upstream(runtime):
    with Path(argument if fault == "nothing" else "/dev/null").open("a", buffering=1) as log, runtime.stdin:
        while message := read_message(sys.stdin.buffer):
            log.write(json.dumps(message) + "\n")
            if "method" in message:
                methods[message.get("id")] = message["method"]
            if message.get("id") not in ("twin", "novel"):
                runtime.stdin.write(frame(message))
                runtime.stdin.flush()


if __name__ == "__main__":
    runtime = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    threading.Thread(target=upstream, args=(runtime,), daemon=True).start()
    while message := read_message(runtime.stdout):
        sys.stdout.buffer.write(b"".join(map(frame, globals()[fault](message))))
        sys.stdout.buffer.flush()
