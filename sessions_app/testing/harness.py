"""The test harness: a worker that runs only when the test tells it to, while the test waits."""

import inspect
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from sdk_bridge.mcp.pool import close_connections
from sdk_bridge.testing import ScriptedModel
from sdk_bridge.testing.script import Step
from sessions_app import engine
from sessions_app.agents import Agent, Attachment
from sessions_app.conf import options
from sessions_app.declarations import registry
from sessions_app.declarations.system_checks import undescribable_tools
from sessions_app.engine import wake
from sessions_app.engine.worker import Worker
from sessions_app.engine.worker.sweeper import sweep
from sessions_app.models import Call, Session, Turn
from sessions_app.origins.copilot.origin import Runtimes

from . import clock

TICK = timedelta(milliseconds=2)  # SQLite's clock counts whole milliseconds


class Harness:
    def __init__(self, stack: ExitStack, worker: Worker) -> None:
        self._stack, self.worker, self.runtimes = stack, worker, worker[Runtimes]
        self.model = stack.enter_context(ScriptedModel())
        self._stand_ins: dict[object, Agent] = {}  # for each agent in use, its copy with the scripted model
        self.wake_ups: deque[wake.WakeUp] = deque()
        stack.enter_context(wake.received_by(self.wake_ups.append))

    def use(self, agent: Agent) -> Agent:
        """Declare the agent for this test, with the scripted model in place of its own and its sub-agents'."""
        chosen = [each for each in registry.with_sub_agents([agent]) if isinstance(each, Agent)]
        if any(each.configure for each in chosen):  # which may give it any declared agent as a sub-agent
            known = {each.name for each in (*chosen, *self._stand_ins.values())}
            chosen += [each for each in registry.declared() if each.description and each.name not in known]
        scripted = [self._scripted(each) for each in chosen]
        self._stand_ins |= zip(chosen, scripted, strict=True)
        self._stack.enter_context(registry.registered(*scripted))
        return scripted[0]

    def run(
        self,
        agent: Agent | Session,
        *steps: Step,
        prompt: str = "",
        metadata: dict[str, Any] | None = None,
        owner: Any = None,
        attachments: Sequence[Attachment] = (),
    ) -> Turn:
        """Start a session, or go on with one. The model takes these steps. Returns the parked or ended turn."""
        prompt = self.model.script(*steps, prompt=prompt)
        if isinstance(agent, Session):
            if metadata is not None or owner is not None:
                raise TypeError("A session's metadata and owner are set when it starts.")
            return self.resume(engine.send_prompt(agent, prompt, attachments=attachments))
        if faults := undescribable_tools(agent):  # a worker would refuse to start
            raise ImproperlyConfigured("\n".join(faults))
        session = engine.start_session(self.use(agent), prompt, metadata=metadata, owner=owner, attachments=attachments)
        return self.resume(session.turns.get())

    def resume(self, turn: Turn) -> Turn:
        """Do all the work that is waiting, such as after an approval. Returns the turn as it is then."""
        self.work()
        return Turn.objects.get(pk=turn.pk)

    def answer(self, turn: Turn, answer: str) -> Turn:
        """Answer the first question that is open in this turn's session or below it, and resume."""
        below = [turn.session_id]
        for session_id in below:  # the list grows meanwhile
            below.extend(Session.objects.filter(parent=session_id).values_list("pk", flat=True))
        questions = Call.objects.open().filter(session__in=below, kind=Call.Kind.QUESTION)
        if not (question := questions.order_by("created_at").first()):
            raise engine.Conflict(f"No question is open in {turn.session}.")
        engine.answer(question, answer)
        return self.resume(turn)

    def deliver(self, key: str, output: Any = None, *, failed: bool = False, event_id: str | None = None) -> str:
        """Send a keyed event, and do the work that follows. Returns its verdict."""
        verdict = engine.deliver(key, output, failed=failed, event_id=event_id)
        self.work()
        return verdict

    def pass_time(self, length: timedelta) -> None:
        """Simulate this much time passing, and run in order the timers, deadlines, retries and work that fall in it."""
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
        """Copy an agent so that it, and whatever its `configure` returns, uses the scripted model.

        That `configure` still gets the agent as it was declared.
        """
        if not (configure := agent.configure):
            return self._with_scripted_model(agent)

        async def when_ready(pending: Any) -> Any:
            return scripted(await pending)

        def scripted(given: Any) -> Any:
            if inspect.isawaitable(given):
                return when_ready(given)
            if not isinstance(given, Agent):
                return given
            if isinstance(tools := given.tools, list | tuple):
                tools = [self._stand_ins.get(each, each) if isinstance(each, Agent) else each for each in tools]
            return self._with_scripted_model(replace(given, tools=tools), keeps_key=given.provider != agent.provider)

        return replace(
            self._with_scripted_model(agent), configure=lambda _, session: scripted(configure(agent, session))
        )

    def _with_scripted_model(self, agent: Agent, *, keeps_key: bool = False) -> Agent:
        provider = self.model.provider
        if theirs := agent.provider:
            prices = theirs.prices.get(agent.model) or theirs.prices.get(theirs.base_model or "")
            # Without a key to keep, a function that gives none still shows children that `configure` chose a provider.
            key = ((isinstance(theirs.api_key, str) and theirs.api_key) or (lambda: "")) if keeps_key else ""
            kept: dict[str, Any] = {"api_key": key, "prices": {"scripted": prices} if prices else {}}
            provider = replace(provider, max_prompt_tokens=theirs.max_prompt_tokens, **kept)
        return replace(agent, model="scripted", provider=provider)

    def _send(self, wake_ups: Iterable[wake.WakeUp]) -> bool:
        self.wake_ups.extend(wake_ups)
        return True


@contextmanager
def harness(worker: Worker) -> Iterator[Harness]:
    """Yield a harness for one test, and unload its sessions and close its MCP connections afterwards.

    The worker's runtime outlives a test, since it may take a second to start, so its row is saved again for each test.
    """
    if any(active.cli_path != options().COPILOT_CLI_PATH for active in worker[Runtimes].supervisor.running):
        worker[Runtimes].supervisor.stop()
    for active in worker[Runtimes].supervisor.running:
        active.record.save()
    with ExitStack() as stack:
        running = Harness(stack, worker)
        stack.callback(worker[Runtimes].cache.unload_all)
        stack.callback(close_connections)
        yield running
