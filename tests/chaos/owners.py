"""Programs on the official SDK, whose server Layover watches and steers, and the verdict on what Layover made of it."""

import json
import time
import uuid
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import httpx
import psycopg

from sdk_bridge.testing import Slow, call
from tests.support.headless import Owner

from .people import PATIENCE_SECONDS, POLL_SECONDS

UNWRITTEN = ("session.usage_record", "system.message")
TAKEN = ["served", "sent"]  # a call's mode, and what became of its result
WATCHED = "JOIN sessions_app_watchedcall w ON w.call_id = t.id"


@dataclass
class Owned:
    """One session with one prompt, as its owner saw it."""

    prompt: str = ""
    session_id: str = ""
    values: list[str] = field(default_factory=list)
    requests: list = field(default_factory=list)  # those that got the final answer
    restarts: int = 0  # of the server, while it lasted
    stuck_on: str = ""


class Program:
    """After a restart it resumes its session with the pending work. It also plays the operator."""

    def __init__(self, cluster, random):
        self.cluster, self.random, self.owned = cluster, random, []

    def play(self, is_over):
        while not is_over.wait(self.random.uniform(0, 2)):
            self.owned.append(owned := Owned())
            owned.prompt, give_up = self._script(owned), time.monotonic() + PATIENCE_SECONDS
            while not self._connect_and_play(owned, give_up):
                owned.restarts += 1
        return self

    def _script(self, owned):
        def one():
            owned.values.append(value := uuid.uuid4().hex)
            name = self.random.choice(["look", "guarded", "charge", "refund"])
            return call(name, value=value, **({} if name == "refund" else {"seconds": self.random.choice([0, 1])}))

        def answer(request):
            owned.requests.append(request)
            return "Done."

        steps = [Slow(0.3, [one() for _ in range(self.random.randint(1, 2))]) for _ in range(self.random.randint(1, 2))]
        return self.cluster.owners_model.script(*steps, answer)

    def _connect_and_play(self, owned, give_up):
        """False if the server is restarted first."""
        server = self.cluster.watched
        with self.cluster.watched_is_up:
            process, owner = server.process, Owner(server, self.cluster.owners_model)
            owner.permit = None
            if not owned.session_id:
                owned.session_id = (session := owner.create()).session_id
                owner.do(session.send(owned.prompt))
            elif is_saved := "user.message" in server.written(owned.session_id):
                owner.answer_restored(owner.resume(owned.session_id, continue_pending_work=True))
        with owner:
            while not (owned.restarts and not is_saved) and not self._has_ended(owned, owner):
                if process.poll() is not None:
                    return False
                if time.monotonic() > give_up:
                    owned.stuck_on = self.cluster.why_open(owned.session_id)
                    break
                time.sleep(POLL_SECONDS)
        return True

    def _has_ended(self, owned, owner):
        """For its owner. After a restart, a turn may have ended already, and then only Layover says so."""
        if any(event.type.value == "session.idle" for event in owner.events):
            return True
        api = self.cluster.site.api
        with suppress(httpx.HTTPError):
            for found in (
                api.get("sessions", params={"remote_id": owned.session_id}).raise_for_status().json()["results"]
            ):
                turn = api.get(f"sessions/{found['id']}").raise_for_status().json()["turns"][-1]
                for each in turn["calls"]:
                    if (each["kind"], each["state"]) == ("permission", "pending"):
                        api.post(f"calls/{each['id']}/approve")
                    elif each["state"] == "unknown":
                        api.post(f"calls/{each['id']}/resolve", json={"output": f"<{each['arguments']['value']}>"})
                return bool(owned.restarts and turn["ended_at"])
        return False


def verdict(cluster, owned):
    """Layover's rows beside the server's own journals. Returns figures, and violations."""
    figures, broken = Counter(), Counter()
    with psycopg.connect(cluster.postgres.url()) as database:
        for each in owned:

            def rows(columns, table, joined="", each=each):
                query = (
                    f"SELECT {columns} FROM sessions_app_{table} t JOIN sessions_app_session s ON s.id = t.session_id"
                )
                return database.execute(f"{query} {joined} WHERE s.remote_id = %s", [each.session_id]).fetchall()

            journal = [json.loads(line) for line in cluster.watched.written(each.session_id).split("\n")[:-1]]
            ids = {event["id"] for event in journal if event["type"] not in UNWRITTEN}
            if "user.message" not in (types := [event["type"] for event in journal]):
                continue  # the server was killed before it had written the prompt
            made = Counter(
                event["data"]["toolCallId"] for event in journal if event["type"] == "tool.execution_complete"
            )
            stored = Counter(json.loads(key) for key, kind in rows("t.tool_call_id, t.kind", "call") if kind == "tool")
            turns = rows("t.prompt, t.state, t.ended_at", "turn")
            is_answered = any(event["data"].get("content") == "Done." for event in journal)
            figures.update({"watched turns": 1, "  with a restart of their server": bool(each.restarts)})
            figures.update({"  answered": is_answered, "watched events compared": len(ids), "watched calls": len(made)})
            usage = types.count("session.usage_record") - rows("t.kind", "entry").count(("usage",))
            # A crash takes back the server's last events, so it may make a call again that Layover has seen end.
            doubled = sum(count > 1 + each.restarts for count in stored.values())
            interrupted = failed_by_the_server(journal)
            figures.update({"  that their server failed after its crash": len(interrupted)})
            readings = [
                each.requests[-1].text.count(f"<{value}>") + (value in interrupted.values())
                for value in each.values
                if each.requests
            ]
            taken = [key for key, *how in rows("t.tool_call_id, w.mode, w.sending", "call", WATCHED) if how == TAKEN]
            broken.update(
                {
                    "watched events lost": len(ids - {key for (key,) in rows("t.event_id", "seenevent")})
                    + max(usage, 0),
                    "watched turns lost or doubled": [turn[0] for turn in turns].count(json.dumps(each.prompt)) != 1,
                    "watched turns left open or stuck": bool(each.stuck_on) or not all(turn[2] for turn in turns),
                    "watched answers not shown as completed": is_answered
                    and "completed" not in [turn[1] for turn in turns],
                    "watched calls lost or doubled": len(made.keys() - stored.keys()) + doubled,
                    "watched results not read once": sum(count != 1 for count in readings),
                    "served results lost, and not shown so": sum(json.loads(key) in interrupted for key in taken),
                }
            )
    return tuple({name: int(count) for name, count in counts.items()} for counts in (figures, broken))


def failed_by_the_server(journal):
    """Return the values of the calls that a crash caught with no request open, by their ids.

    The server fails those itself. One that it fails with a request open was waiting for an answer, which is a loss.
    """
    values, open_requests, failed = {}, {}, {}
    for event in journal:
        data = event["data"]
        values |= {each["toolCallId"]: each["arguments"]["value"] for each in data.get("toolRequests") or ()}
        match event["type"]:
            case "external_tool.requested" | "permission.requested":
                open_requests[data["requestId"]] = data.get("permissionRequest", data)["toolCallId"]
            case "external_tool.completed" | "permission.completed":
                open_requests.pop(data["requestId"], None)
            case "tool.execution_complete" if "was interrupted" in data.get("error", {}).get("message", ""):
                if (key := data["toolCallId"]) not in open_requests.values():
                    failed[key] = values[key]
    return failed
