"""A worker that runs in the caller's thread, when it is told to."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest.mock import patch

from sdk_bridge.testing import ScriptedModel
from sdk_bridge.testing.script import Step
from sessions_app import engine, registry
from sessions_app.agents import Agent
from sessions_app.conf import options
from sessions_app.engine import wake
from sessions_app.engine.loaded import loaded
from sessions_app.engine.runtimes import supervisor
from sessions_app.engine.sweep import sweep
from sessions_app.models import Session, Turn
from sessions_app.tasks import VERBS


class Harness:
    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self.model = stack.enter_context(ScriptedModel())
        self.wake_ups: deque[wake.WakeUp] = deque()
        stack.enter_context(patch.object(wake, "post", self.wake_ups.append))

    def use(self, agent: Agent) -> Agent:
        """Declare the agent for this test, with the scripted model in place of its own."""
        context = agent.provider.max_prompt_tokens if agent.provider else None
        provider = replace(self.model.provider, max_prompt_tokens=context)
        scripted = replace(agent, model="scripted", provider=provider)
        self._stack.enter_context(registry.registered(scripted))
        return scripted

    def run(self, agent: Agent | Session, *steps: Step, prompt: str = "") -> Turn:
        """Start a session, or go on with one. The model takes these steps. Returns the parked or ended turn."""
        prompt = self.model.script(*steps, prompt=prompt)
        if isinstance(agent, Session):
            return self.resume(engine.send_prompt(agent, prompt))
        return self.resume(engine.start_session(self.use(agent), prompt).turns.get())

    def resume(self, turn: Turn) -> Turn:
        """Do all the work that is waiting, such as after an approval. Returns the turn as it is then."""
        self.work()
        return Turn.objects.get(pk=turn.pk)

    def work(self) -> None:
        while self.wake_ups:
            task, row_id = self.wake_ups.popleft()
            VERBS[task](row_id)

    def sweep(self) -> None:
        """Act on deadlines that have passed, as a worker does every few seconds."""
        sweep(self._send)

    def _send(self, wake_ups: Iterable[wake.WakeUp]) -> bool:
        self.wake_ups.extend(wake_ups)
        return True


@contextmanager
def harness() -> Iterator[Harness]:
    """The runtime outlives a test, since it may take a second to start. Its record does not."""
    if any(met.cli_path != options().COPILOT_CLI_PATH for met in supervisor.running.values()):
        supervisor.stop()
    for met in supervisor.running.values():
        met.record.save()
    with ExitStack() as stack:
        running = Harness(stack)
        stack.callback(loaded.tidy, 0)
        yield running
