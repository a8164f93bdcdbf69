"""Write release 2's database: run that commit, leave work of every kind open, kill the server, and store its rows."""

import base64
import json
import shutil
import socket
import subprocess
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from sdk_bridge.testing import ScriptedModel
from tests.support import clis
from tests.support.ag_ui import user
from tests.support.deployment import ROOT, Deployment, kill
from tests.support.files import png
from tests.support.headless import Headless, Owner
from tests.support.network import keep_to_loopback
from tests.support.waiting import eventually

from . import release_2
from .database import PORT, file_of


def checkout(folder):
    """The released commit, with the agents that its database is written for."""
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", release_2.COMMIT], cwd=ROOT)
    subprocess.run(["tar", "x"], cwd=folder, input=archive, check=True)
    shutil.copy(ROOT / "tests/upgrade/agents.py", folder / "tests/upgrade")
    return folder


def start(site, prompt, agent="worker", **fields):
    return site.api.post("sessions", json={"agent": agent, "prompt": prompt, **fields}).raise_for_status().json()["id"]


def follow_up(site, session, prompt):
    site.api.post(f"sessions/{session}/turns", json={"prompt": prompt}).raise_for_status()


def leave_unknown_outcomes(site):
    """Returns the server that has taken over from the killed one."""
    server = site.serve()
    handler, command = (start(site, prompt) for prompt in release_2.CUT_SHORT)
    site.approve_next(command)
    eventually(lambda: site.starts("charge") and list(site.folder.glob("workspaces/**/started")))
    kill(server)
    server = site.serve()
    for session in (handler, command):
        site.call_when(session, "unknown")
    return server


def park_turns(site):
    sessions = {prompt: start(site, prompt, metadata={"tenant": "acme"}) for prompt in release_2.OF_WORKER}
    follow_up(site, sessions["Wait for an approval."], "Wait behind another turn.")
    site.api.post("events", json={"key": "paid", "output": "paid early", "event_id": "e1"}).raise_for_status()
    photo = {"name": "photo.png", "data": base64.b64encode(png(1)).decode()}
    start(site, "Compare the pictures.", "clerk", attachments=[photo], owner="1")
    start(site, "Owe a hook.", "mailer")
    site.turn_when(start(site, release_2.FAILS_ONCE), "failed")
    site.turn_when(book := start(site, "Read the book.", "reader"), "completed")
    follow_up(site, book, "Return the book.")


def converse(site):
    """Returns what the chats' front end and the A2A client were told, and will answer after the upgrade."""
    tool = release_2.chat(site, "tool", user("Use the front end's tool."), tools=[release_2.LOCATE])
    question = release_2.chat(site, "question", user("Interrupt the chat."))
    return {
        "tool_call": tool["outcome"]["pendingToolCallIds"][0],
        "interrupt": question["outcome"]["interrupts"][0]["id"],
        "task": release_2.send_over_a2a(site, "Ask the A2A client.")["id"],
    }


def be_watched(owner):
    """Returns the session's id on its server."""
    owner.run(session := owner.create(), *release_2.SCRIPTS["Be watched."], prompt="Be watched.")
    owner.ask(session, *release_2.SCRIPTS["Be steered."], prompt="Be steered.")
    owner.server.wait_until_written(session.session_id, "external_tool.requested")
    return session.session_id


def wait_until_at_rest(site):
    def open_calls():
        calls = site.api.get("calls?limit=200").json()["results"]
        return sorted(f"{each['kind']} {each['state']}" for each in calls if not each["result"])

    waits = {"agent": 1, "client": 1, "deferred": 3, "event": 1, "permission": 8, "question": 5, "remote": 2}
    expected = [f"{kind} pending" for kind, count in waits.items() for _ in range(count)]
    expected += ["command unknown", "tool unknown", "tool running", "tool running"]
    try:
        eventually(lambda: open_calls() == sorted(expected), 30, pause=0.5)
    except AssertionError:
        raise SystemExit(f"{site.log}\nThese calls are open: {open_calls()}") from None


clis.cli()
keep_to_loopback()
with (
    tempfile.TemporaryDirectory(prefix="layover-") as scratch,
    ScriptedModel() as model,
    Headless() as watched,
    Owner(watched, model) as owner,
):
    release_2.script(model, is_upgraded=False)
    code = checkout(Path(scratch, "release"))
    with Deployment(Path(scratch, "site"), model, code=code, port=PORT, **release_2.environment(watched)) as site:
        server = leave_unknown_outcomes(site)
        park_turns(site)
        head = {"commit": release_2.COMMIT, "told": converse(site), "watched": be_watched(owner)}
        wait_until_at_rest(site)
        timer = start(site, "Wait for a timer.")
        eventually(lambda: site.turn(timer)["calls"][1:])
        kill(server)
        head["written_at"] = datetime.now(UTC).isoformat()
        head["journal"] = watched.written(head["watched"])
        head["jobs"] = [{key: job[key] for key in ("value", "call", "url")} for job in site.starts("build")]
        rows = json.loads(site.manage("dumpdata", "sessions_app").replace(f'"{socket.gethostname()}:', '"host:'))
        site.serve("--no-worker")
        head["shown"] = release_2.shown(site)
members = "".join(f" {json.dumps(name)}: {json.dumps(value)},\n" for name, value in head.items())
lines = ",\n".join(json.dumps(row) for row in rows)
file_of(2).write_text(f'{{\n{members} "rows": [\n{lines}\n]}}\n')
print(f"Wrote {len(rows)} rows to {file_of(2).relative_to(ROOT)}.")
