"""The model that every contestant talks to."""

import threading
import uuid
from collections import defaultdict, deque
from concurrent.futures import Future

from sdk_bridge.testing import Fail, ScriptedModel, Slow, call

PATIENCE_SECONDS = 120


class Model(ScriptedModel):
    """To the prompt "Call TOOL KEY" it calls that tool, and then answers with the result, which ends in KEY."""

    def __init__(self, seconds=0):
        super().__init__()
        self.requests = deque(maxlen=0)
        self.rate_limited = set()  # names of models
        self.seconds, self._lock, self._heard = seconds, threading.Lock(), defaultdict(Future)
        self.may_answer, self.held = threading.Event(), []
        self.may_answer.set()

    def step_for(self, request):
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
