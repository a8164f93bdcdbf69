"""The model that every contestant talks to."""

import threading
import time
import uuid
from collections import defaultdict, deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import pairwise

from sdk_bridge.testing import Fail, ScriptedModel, Slow, call

PATIENCE_SECONDS = 120


@dataclass
class Plan:
    """The steps of one turn, and when the model was asked for each."""

    steps: list
    made_at: float = field(default_factory=time.monotonic)
    heard_at: list = field(default_factory=list)
    results: list = field(default_factory=list)
    is_done: threading.Event = field(default_factory=threading.Event)

    @property
    def step_seconds(self):
        return [later - earlier for earlier, later in pairwise(self.heard_at)]

    def step_for(self, request):
        self.heard_at.append(request.received_at)
        if len(self.heard_at) <= len(self.steps):
            return self.steps[len(self.heard_at) - 1]
        self.results = request.results[-len(self.steps) :]
        self.is_done.set()
        return "Done."


class Model(ScriptedModel):
    """To the prompt "Call TOOL KEY" it calls that tool, and then answers with the result, which ends in KEY."""

    def __init__(self, seconds=0):
        super().__init__()
        self.requests = deque(maxlen=0)
        self.rate_limited = set()  # names of models
        self.seconds, self._lock, self._heard = seconds, threading.Lock(), defaultdict(Future)
        self.may_answer, self.held = threading.Event(), []
        self.may_answer.set()
        self._plan = None

    def plan(self, steps):
        """Have the next turn take these steps."""
        self._plan = Plan(steps)
        return self._plan

    def step_for(self, request):
        if self._plan and not self._plan.is_done.is_set():
            return self._plan.step_for(request)
        if request.body["model"] in self.rate_limited:
            return Fail(429, "Rate limit reached", retry_after=1)
        if not self.may_answer.is_set():
            self.held.append(request)
            self.may_answer.wait(PATIENCE_SECONDS)
        role, text = request.messages[-1]
        if role == "user":
            name, key = text.rpartition("Call ")[2].split()[:2]
            return Slow(self.seconds, call(name, key=key))
        if text.startswith("The sleep is over"):
            return "Awake."
        self._arrival(text.split()[-1]).set_result(request.received_at)
        return Slow(self.seconds, text)

    def heard_at(self, key):
        """When the result for this key reached the model. Waits until it has."""
        moment = self._arrival(key).result(PATIENCE_SECONDS)
        del self._heard[key]
        return moment

    def _arrival(self, key):
        with self._lock:
            return self._heard[key]


def prompt_for(tool):
    key = uuid.uuid4().hex
    return f"Call {tool} {key}", key
