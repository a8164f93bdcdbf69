"""An agent for tests that run the engine in their own process, and ways to move time on."""

from datetime import timedelta

from django.utils import timezone

from sdk_bridge.remote import Outcome
from sessions_app import engine
from sessions_app.agents import Agent, ToolContext, WaitFor, tool
from sessions_app.engine.callbacks import deliveries
from sessions_app.engine.calls.kind import Received, ReceivedResult
from sessions_app.models import Call, Delegation, Hook, OutboundCallback, Session

from .deployment import envelope


class Shop:
    def __init__(self):
        self.ran = ran = []

        @tool(idempotent=True)
        def look(value: str) -> str:
            """Look something up."""
            ran.append(value)
            return f"<{value}>"

        @tool
        def charge(value: str) -> str:
            ran.append(value)
            return f"<{value}>"

        @tool(needs_approval=True)
        def refund(cents: int) -> str:
            ran.append(cents)
            return f"<refunded {cents}>"

        @tool(deferred=True)
        def build(ctx: ToolContext) -> None:
            ran.append(ctx)

        # Its commands are not confined, so that they run on old CLIs too, and can leave a record outside their folder.
        self.agent = agent_with(look, charge, refund, build, builtin_tools=["bash", "view"], sandbox=False)


@tool
def await_event(key: str) -> WaitFor:
    return WaitFor(key)


def agent_with(*tools, **options):
    return Agent("shop", model="scripted", tools=tools, **options)


def sub_agent(name, *tools, **options):
    return Agent(name, description="It helps.", model="scripted", tools=tools, **options)


def parked_on(layover, agent, *steps):
    """A turn whose calls exist, and whose handlers have not started."""
    session = engine.start_session(layover.use(agent), layover.model.script(*steps))
    layover.worker.perform("layover.advance", session.id)
    layover.wake_ups.clear()
    return session.turns.get()


def post(client, call, **event):
    return client.post(call.callback_url, envelope(call.id, **event), content_type="application/json")


def deliver(call, output, ok=True, **more):
    """A callback, without the HTTP. Returns its verdict."""
    return deliveries.deliver(call, ReceivedResult(Received("{}"), Outcome(ok, output), **more))


def past():
    return timezone.now() - timedelta(seconds=1)


def unload(layover):
    """As if the next advance were on another worker."""
    layover.runtimes.cache.unload_all()


def expire(call):
    moment = past()
    Call.objects.filter(pk=call.pk).update(deadline=moment, wakes_at=call.wakes_at and moment)


def skip_back_off(layover):
    for model in (Session, Call, Delegation, OutboundCallback, Hook):
        for key in model.objects.values_list("pk", flat=True):  # one update of many rows could deadlock with a worker
            model.objects.filter(pk=key).exclude(due_at=None).update(due_at=past())
            model.objects.filter(pk=key).exclude(woken_at=None).update(woken_at=None)
    layover.sweep()
