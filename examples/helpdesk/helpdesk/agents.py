import os
from dataclasses import replace
from typing import Any

from sessions_app.agents import Agent, Provider, ToolContext, WaitFor, ask_user, sleep, tool
from sessions_app.models import Session

from .access import metadata_for
from .models import Order, Shop
from .stand_ins import send_refund

INSTRUCTIONS = "Ask before you refund. Afterwards say so, sleep for 5 seconds, and ask whether all is well."


@tool(idempotent=True)
def list_orders(ctx: ToolContext) -> list[Any]:
    """The customer's orders."""
    return list(Order.objects.filter(customer__pk=ctx.owner_id).values("id", "item", "cents", "is_refunded"))


@tool(needs_approval=True)
def refund(ctx: ToolContext, order_id: int) -> WaitFor | str:
    """Pay an order back in full, and wait until the money has been sent."""
    if not Order.objects.filter(pk=order_id, customer__pk=ctx.owner_id, is_refunded=False).update(is_refunded=True):
        return "The customer has no such order, or it has been refunded."
    send_refund(order_id)
    return WaitFor(f"refunded:{order_id}")


def for_shop(agent: Agent, session: Session) -> Agent:
    shop = Shop.objects.get(slug=session.metadata["shop"])
    provider = Provider(base_url=os.environ["MODEL_URL"], api_key=os.environ.get("MODEL_KEY", ""))
    return replace(agent, instructions=f"{shop.instructions} {INSTRUCTIONS}", provider=provider)


support = Agent(
    "support",
    model=os.environ.get("MODEL", "scripted"),
    tools=[list_orders, refund, ask_user, sleep],
    configure=for_shop,
    serve_chat=True,
    serve_owners=metadata_for,
)
