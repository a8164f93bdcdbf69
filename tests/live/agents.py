"""The README's agent, on the provider that the run names. Its handler notes each start in a file."""

import json
import os
from pathlib import Path

from sessions_app.agents import Agent, Provider, tool


@tool(needs_approval=True)
def refund(order_id: int, cents: int) -> str:
    """Pay money back to the customer."""
    with Path(os.environ["STARTS_FILE"]).open("a") as starts:
        starts.write(json.dumps({"tool": "refund", "order_id": order_id, "cents": cents}) + "\n")
    return f"Refunded {cents} cents on order {order_id}."


provider = Provider(**json.loads(os.environ["LIVE_PROVIDER"]), api_key=os.environ.get("LIVE_API_KEY", ""))
support = Agent("support", model=os.environ["LIVE_MODEL"], provider=provider, tools=[refund])
