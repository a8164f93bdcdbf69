import os
from dataclasses import replace
from typing import Any

from sessions_app.agents import Agent, Ask, Provider, ToolContext, WaitFor, sleep, tool
from sessions_app.models import Session

from .access import metadata_for
from .models import Order, Shop
from .stand_ins import send_refund

INSTRUCTIONS = (
    "Ask before you refund, and offer no second refund for an order. "
    "Once the money has been sent, say so, sleep for 5 seconds, and ask whether it has arrived."
)


@tool(idempotent=True)
def list_orders(ctx: ToolContext) -> list[Any]:
    """The customer's orders."""
    orders = Order.objects.filter(customer__pk=ctx.owner_id)
    return list(orders.values("id", "item", "cents", "is_refund_requested", "is_refunded"))


# `ask_user` takes only one of its choices as the answer, and a customer may rather type "yes please".
# The page draws the question from this tool's arguments, so the tool is `shown`. The others are not.
@tool(idempotent=True, shown=True)
def ask(question: str, suggestions: list[str]) -> Ask:
    """Ask the customer a question. They press one of the suggested answers, or write their own."""
    return Ask(question)


# If the process dies in here, this runs again. The bank pays once for each key, so the key names the order.
@tool(needs_approval=True, idempotent=True)
def refund(ctx: ToolContext, order_id: int) -> WaitFor | str:
    """Pay an order back in full, and wait until the money has been sent."""
    if not (order := Order.objects.filter(pk=order_id, customer__pk=ctx.owner_id).first()):
        return "The customer has no such order."
    if order.is_refunded:
        return "The money has been sent."
    send_refund(order.pk, order.cents, idempotency_key=f"refund:{order.pk}")
    Order.objects.filter(pk=order.pk).update(is_refund_requested=True)
    return WaitFor(f"refunded:{order.pk}")


def for_shop(agent: Agent, session: Session) -> Agent:
    shop = Shop.objects.get(slug=session.metadata["shop"])
    provider = Provider(base_url=os.environ["MODEL_URL"], api_key=os.environ.get("MODEL_KEY", ""))
    return replace(agent, instructions=f"{shop.instructions} {INSTRUCTIONS}", provider=provider)


support = Agent(
    "support",
    model=os.environ.get("MODEL", "scripted"),
    tools=[list_orders, ask, refund, sleep],
    configure=for_shop,
    serve_chat=True,
    serve_owners=metadata_for,
)
