"""Users, approvers, CI systems and operators. Each keeps its own record of what it was told."""

import time
import uuid
from collections import Counter
from dataclasses import dataclass, field

import httpx

from sdk_bridge.testing import Slow, Think, call
from tests.support.deployment import envelope

POLL_SECONDS = 0.7
TOOLS = ["look", "charge", "refund", "build", "ask", "bash", "newest", "question", "nap", "await_event", "scout"]
PATIENCE_SECONDS = 400
FAR = "far-"  # before the value of a call that a callee makes


@dataclass
class Played:
    """One turn, as those outside saw it."""

    earlier: "Played | None"
    values: list[str] = field(default_factory=list)  # one for each call that the model will make
    forbidden: list[str] = field(default_factory=list)  # results that lost, which it must never read
    denied: list[str] = field(default_factory=list)
    answers: dict = field(default_factory=dict)  # the model's final answers, each with the request it answered
    steps: dict = field(default_factory=dict)  # the reasoning of its other replies, likewise
    naps: list[str] = field(default_factory=list)  # among the values: the model reads the time in their place
    cancel_sent: bool = False
    state: str = "queued"
    output: str = ""
    error: str = ""


class Person:
    """Sees one session through. A request is repeated until it is answered, and never after a 2xx."""

    cancels = 0.05  # the share of its turns

    def __init__(self, cluster, random):
        self.site, self.newest, self.random = cluster.site, cluster.newest, random
        self.why_open, self.sent = cluster.why_open, set()
        self.tally, self.played, self.handled, self.session = Counter(), [], set(), None

    def play(self, turns):
        for number in range(turns):
            played = Played(self.played[-1] if self.played else None)
            self.played.append(played)
            self.give_up = time.monotonic() + PATIENCE_SECONDS
            try:
                self._send(self._script(played), number)
                cancel_at = self.random.randint(0, 3) if self.random.random() < self.cancels else None
                self._follow(played, cancel_at)
            except TimeoutError:
                played.error = self.why_open(self.session)
                break
        return self

    def _calls(self, played):
        def one(name):
            played.values.append(value := uuid.uuid4().hex)
            seconds = self.random.choice([0, 0.3, 2])
            if name == "ask":
                protocol = self.random.choice(["ask", "a2a"])  # the first is by eve's
                return call(protocol, message=self._delegated(value, asks=protocol == "a2a" and bool(seconds)))
            if name == "bash":
                return self.site.command_call(value, seconds)
            if name == "scout":
                inner = (
                    call("refund", value=uuid.uuid4().hex)
                    if seconds
                    else call("nap", value=uuid.uuid4().hex, seconds=1)
                )
                return call(name, message=self.site.model.script(inner, f"<{value}>"))
            if name == "nap":
                played.naps.append(value)
                return call(name, value=value, seconds=1 + seconds)
            if name == "await_event" and not seconds:
                self.tally["events sent before their waits"] += 1
                self._send_event(value, played)
            slowly = {"seconds": seconds} if name in ("look", "charge") else {}
            return call(self.newest.tool if name == "newest" else name, value=value, **slowly)

        return [one(name) for name in self.random.choices(TOOLS, k=self.random.choice([1, 1, 2, 3]))]

    def _delegated(self, value, asks):
        """If the callee asks, only our answer gives it the result."""
        steps = call("enquire", value=f"{FAR}{value}"), lambda request: request.results[-1].replace(FAR, "")
        return self.site.model.script(*steps) if asks else self.site.model.script(f"<{value}>")

    def _script(self, played):
        def step():
            def reply(request):
                played.steps[reasoning := f"A strict model wants {uuid.uuid4().hex} back."] = request
                return Think(reasoning, calls)

            calls = self._calls(played)
            return Slow(self.random.choice([0, 0.2]), reply)

        def answer(request):
            played.answers[text := f"Answer {uuid.uuid4().hex}."] = request
            return text

        return self.site.model.script(*(step() for _ in range(self._step_count())), answer)

    def _step_count(self):
        return self.random.randint(1, 2)

    def _agent(self):
        return self.random.choice(["worker", self.newest.agent])

    def _send(self, prompt, number):
        key = {"prompt": prompt, "idempotency_key": prompt}
        if number:
            self._insist("POST", f"sessions/{self.session}/turns", key)
        else:
            self.session = self._insist("POST", "sessions", {"agent": self._agent(), **key}).json()["id"]

    def _follow(self, played, cancel_at):
        polls = 0
        while True:
            if polls == cancel_at:
                played.cancel_sent = True
                self._insist("POST", f"sessions/{self.session}/cancel")
            turn = self._insist("GET", f"sessions/{self.session}").json()["turns"][-1]
            played.state, played.output, played.error = turn["state"], turn["output"], turn["error"]
            if turn["state"] in ("completed", "failed", "cancelled"):
                return
            self._handle_all(turn, played)
            polls += 1
            time.sleep(POLL_SECONDS)

    def _handle_all(self, turn, played):
        for each in turn["calls"]:
            if each["id"] not in self.handled and self._handle(each, played):
                self.handled.add(each["id"])
            if each["child"] and each["state"] != "settled":
                self._handle_all(self._insist("GET", f"sessions/{each['child']}").json()["turns"][0], played)

    def _handle(self, each, played):
        value = each["arguments"].get("description" if each["name"] == "bash" else "value")
        if each["kind"] == "remote":
            self.tally["remote calls seen waiting"] += 1
        elif each["kind"] == "question" and each["remote_call"]:
            self.tally["questions from A2A callees"] += 1
            self._insist("POST", f"calls/{each['id']}/answer", {"answer": f"<{each['question']}>"})
        elif each["kind"] == "question":
            self._insist("POST", f"calls/{each['id']}/answer", {"answer": f"<{value}>"})
        elif each["kind"] == "event":
            if value not in self.sent:
                self.tally["events sent after their waits"] += 1
                self._send_event(value, played)
        elif each["kind"] == "permission":
            verb = "approve" if self.random.random() < 0.85 else "deny"
            self._insist("POST", f"calls/{each['id']}/{verb}")
            played.denied += [value] * (verb == "deny")
        elif job := each["kind"] == "deferred" and self.site.start_of(each["id"]):
            self._call_back(job, played)
        elif each["state"] == "unknown":
            self._decide_unknown(each, value)
        else:
            return False
        return True

    def _decide_unknown(self, each, value):
        self.tally[f"unknown outcomes of {'commands' if each['kind'] == 'command' else 'handlers'} resolved"] += 1
        self._insist("POST", f"calls/{each['id']}/resolve", {"output": f"<{value}>"})

    def _call_back(self, job, played):
        result = f"<{job['value']}>"
        self._insist("POST", job["url"], envelope(job["call"], output=result))
        self.tally["callbacks acknowledged"] += 1
        if self.random.random() < 0.3:
            self._insist("POST", job["url"], envelope(job["call"], output=result))
            self.tally["duplicates sent"] += 1
        if self.random.random() < 0.15:
            played.forbidden.append(lie := f"<not {job['value']}>")
            self._insist("POST", job["url"], envelope(job["call"], kind="session.failed", error=lie))
            self.tally["conflicts sent"] += 1

    def _send_event(self, value, played):
        self.sent.add(value)
        self._insist("POST", "events", event := {"key": value, "output": f"<{value}>", "event_id": "1"})
        if self.random.random() < 0.3:
            played.forbidden.append(lie := f"<not {value}>")
            self._insist("POST", "events", event | {"output": lie})
            self.tally["duplicates sent"] += 1

    def _insist(self, method, url, body=None):
        while time.monotonic() < self.give_up:
            try:
                response = self.site.api.request(method, url, json=body)
                if response.is_success or response.status_code == 409:  # an earlier try got through
                    return response
                self.tally["answers 503" if response.status_code == 503 else "wrong answers"] += 1
            except httpx.TransportError:
                pass
            time.sleep(POLL_SECONDS)
        raise TimeoutError


class Hanger(Person):
    """Has the model call a handler that never returns."""

    def _calls(self, played):
        return [call("hang", value=uuid.uuid4().hex)]
