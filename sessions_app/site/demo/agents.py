"""The demo's agents. Importing this module starts their scripted model."""

import time
from datetime import timedelta

from sdk_bridge.testing import Fail, ModelRequest, ScriptedModel, Slow, call
from sessions_app.agents import Agent, RemoteAgent, ToolContext, WaitFor, ask_user, sleep, tool
from sessions_app.conf import options
from sessions_app.site.data_folder import kept_secret

model = ScriptedModel("I am a scripted model, so I only know the demo's own prompts. Copy one from another session.")


@tool(idempotent=True)
def order_status(order_id: int) -> dict[str, object]:
    """Look an order up."""
    time.sleep(0.2 + order_id % 2 * 0.3)  # so that the timeline has something to show
    return {"order": order_id, "status": "shipped" if order_id % 2 else "packed"}


@tool(needs_approval=True)
def refund(order_id: int, cents: int) -> str:
    """Pay money back to the customer."""
    return f"Refunded {cents} cents on order {order_id}."


@tool(deferred=True, deadline=timedelta(days=2))
def run_build(ctx: ToolContext, branch: str) -> None:
    """Start a CI build, and wait for its result."""
    # A real tool hands ctx.callback_url and ctx.call_id to its CI system. Here the story plays that part.


@tool
def await_payment(invoice: str) -> WaitFor:
    """Wait until an invoice is paid."""
    return WaitFor(f"paid:{invoice}", timeout=timedelta(days=3))


# This site plays the other deployment too, over HTTP.
CALLER_TOKEN = kept_secret("demo_token", random_bytes=30)
analyst = Agent(
    "analyst", instructions="Look into numbers.", model="scripted", provider=model.provider, serve_remote=True
)
research = RemoteAgent(
    "research",
    description="Analyses sales and returns.",
    url=f"{options().PUBLIC_URL.rstrip('/')}/agents/analyst",
    token=CALLER_TOKEN,
)
support = Agent(
    "support",
    instructions="Help the shop's staff with orders.",
    model="scripted",
    provider=model.provider,
    tools=[order_status, refund, research],
)
stockroom = Agent(
    "stockroom",
    description="Finds and reserves goods.",
    model="scripted",
    provider=model.provider,
    tools=[order_status, ask_user],
)
billing = Agent(
    "billing",
    instructions="Collect what customers owe, and have their orders packed.",
    model="scripted",
    provider=model.provider,
    tools=[await_payment, sleep, stockroom],
)
release = Agent("release", instructions="Build and ship.", model="scripted", provider=model.provider, tools=[run_build])


def report(request: ModelRequest) -> str:
    return f"This is what came back: {request.results[-1]}"


ORDERS = model.script(
    Slow(0.2, [call("order_status", order_id=1041), call("order_status", order_id=1042)]),
    "Order 1041 has shipped. Order 1042 is packed.",
    prompt="Where are orders 1041 and 1042?",
)
THANKS = model.script("You are welcome.", prompt="Thanks, that is all.")
REFUND = model.script(
    call("order_status", order_id=1043),
    call("refund", order_id=1043, cents=2499),
    report,
    prompt="Order 1043 arrived broken. Refund it.",
)
BUILD_MAIN = model.script(call("run_build", branch="main"), report, prompt="Build main, and tell me how it went.")
BUILD_RELEASE = model.script(call("run_build", branch="release-2.4"), report, prompt="Build the 2.4 release.")
QUESTION = model.script(Slow(0.6, "The glass teapot: 14 of 90 came back."), prompt="Find the most returned product.")
RETURNS = model.script(call("research", message=QUESTION), report, prompt="What do customers send back most?")
RESERVE = model.script(
    call(
        "ask_user", question="The blue teapot is sold out. What should order 1044 get?", choices=["Green", "A refund"]
    ),
    lambda request: f"The staff chose: {request.results[-1]}.",
    prompt="Reserve the goods of order 1044.",
)
COLLECT = model.script(
    call("await_payment", invoice="inv_1044"),
    call("stockroom", message=RESERVE),
    report,
    prompt="Pack order 1044 once it is paid.",
)
REMIND = model.script(
    [call("sleep", seconds=3 * 86400), call("await_payment", invoice="inv_1045")],
    report,
    prompt="Wait for invoice 1045, and report in three days at the soonest.",
)
DOOMED = model.script(
    Fail(400, "The demo's scripted model refuses this prompt, to show a failed turn."),
    prompt="Summarise last year's refunds.",
)
