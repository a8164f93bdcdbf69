"""A worker that works when it is told to, while the caller waits."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db.models import Q

from sdk_bridge.testing import ScriptedModel
from sdk_bridge.testing.script import Step
from sessions_app import engine, registry
from sessions_app.agents import Agent
from sessions_app.checks import undescribable_tools
from sessions_app.conf import options
from sessions_app.engine import wake
from sessions_app.engine.worker import Worker
from sessions_app.engine.worker.sweeper import sweep
from sessions_app.models import Call, Session, Turn

from . import clock

TICK = timedelta(milliseconds=2)  # SQLite's clock counts whole milliseconds


class Harness:
    def __init__(self, stack: ExitStack, worker: Worker) -> None:
        self._stack, self.worker = stack, worker
        self.model = stack.enter_context(ScriptedModel())
        self.wake_ups: deque[wake.WakeUp] = deque()
        stack.enter_context(wake.received_by(self.wake_ups.append))

    def use(self, agent: Agent) -> Agent:
        """Declare the agent for this test, with the scripted model in place of its own and its sub-agents'."""
        scripted = [self._scripted(each) for each in registry.with_sub_agents([agent]) if isinstance(each, Agent)]
        self._stack.enter_context(registry.registered(*scripted))
        return scripted[0]

    def run(
        self, agent: Agent | Session, *steps: Step, prompt: str = "", metadata: dict[str, Any] | None = None
    ) -> Turn:
        """Start a session, or go on with one. The model takes these steps. Returns the parked or ended turn."""
        prompt = self.model.script(*steps, prompt=prompt)
        if isinstance(agent, Session):
            if metadata is not None:
                raise TypeError("A session's metadata is set when it starts.")
            return self.resume(engine.send_prompt(agent, prompt))
        if faults := undescribable_tools(agent):  # a worker would refuse to start
            raise ImproperlyConfigured("\n".join(faults))
        return self.resume(engine.start_session(self.use(agent), prompt, metadata=metadata).turns.get())

    def resume(self, turn: Turn) -> Turn:
        """Do all the work that is waiting, such as after an approval. Returns the turn as it is then."""
        self.work()
        return Turn.objects.get(pk=turn.pk)

    def answer(self, turn: Turn, answer: str) -> Turn:
        """Answer the first question that is open in this turn's session or below it, and resume."""
        in_tree = Q(session=turn.session_id) | Q(session__root=turn.session_id) | Q(session__parent=turn.session_id)
        if not (
            question := Call.objects.open().filter(in_tree, kind=Call.Kind.QUESTION).order_by("created_at").first()
        ):
            raise engine.Conflict(f"No question is open in {turn.session}.")
        engine.answer(question, answer)
        return self.resume(turn)

    def deliver(self, key: str, output: Any = None, *, failed: bool = False, event_id: str | None = None) -> str:
        """Send a keyed event, and do the work that follows. Returns its verdict."""
        verdict = engine.deliver(key, output, failed=failed, event_id=event_id)
        self.work()
        return verdict

    def pass_time(self, length: timedelta) -> None:
        """Do all that would happen in so long, in its order: timers, deadlines, retries and the work that follows."""
        if not isinstance(length, timedelta):
            raise TypeError(f"pass_time takes a timedelta, not {length!r}.")
        self.work()
        while length > timedelta(0):
            step = min(length, clock.until_next() or length)
            clock.move_on(step + TICK)
            length -= step
            self.sweep()
            self.work()

    def work(self) -> None:
        while self.wake_ups:
            self.worker.perform(*self.wake_ups.popleft())

    def sweep(self) -> None:
        """Act on passed deadlines, expired leases and due work, as a worker does every few seconds."""
        sweep(self._send)

    def _scripted(self, agent: Agent) -> Agent:
        context = agent.provider.max_prompt_tokens if agent.provider else None
        return replace(agent, model="scripted", provider=replace(self.model.provider, max_prompt_tokens=context))

    def _send(self, wake_ups: Iterable[wake.WakeUp]) -> bool:
        self.wake_ups.extend(wake_ups)
        return True


@contextmanager
def harness(worker: Worker) -> Iterator[Harness]:
    """The worker's runtime outlives a test, since it may take a second to start. Its row has to be saved again."""
    if any(active.cli_path != options().COPILOT_CLI_PATH for active in worker.supervisor.running.values()):
        worker.supervisor.stop()
    for active in worker.supervisor.running.values():
        active.record.save()
    with ExitStack() as stack:
        running = Harness(stack, worker)
        stack.callback(worker.cache.tidy, 0)
        yield running
