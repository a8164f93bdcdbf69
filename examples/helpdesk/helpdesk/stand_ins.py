"""A bank and a model that need no account."""

import json
import logging
import re
import time
from collections.abc import Generator
from datetime import timedelta
from itertools import takewhile
from typing import Any

import httpx
from django.conf import settings
from django.core import signing
from django.db import close_old_connections
from django.urls import reverse
from django.utils import timezone

from sessions_app.testing import ModelRequest, ScriptedModel, Typing, call

from .models import Payout

PAYMENT_SECONDS = 2
WORD_SECONDS = 0.1
YES = re.compile(r"\W*(y|yes|yeah|yep|sure|ok|okay|please)(\W+(please|do|thanks|thank you))*\W*", re.IGNORECASE)
NO = re.compile(r"\W*(n|no|nope|not now)(\W+(thanks|thank you))*\W*", re.IGNORECASE)

Script = Generator[Any, str, None]  # it yields each reply, and is sent the result of that reply's tool call


def send_refund(order_id: int, cents: int, idempotency_key: str) -> None:
    Payout.objects.get_or_create(idempotency_key=idempotency_key, defaults={"order_id": order_id, "cents": cents})


def run_bank() -> None:
    """Send each payout's webhook until it is accepted, as a real bank does."""
    while True:
        time.sleep(0.5)
        try:
            paid = Payout.objects.filter(created_at__lte=timezone.now() - timedelta(seconds=PAYMENT_SECONDS))
            for payout in paid.filter(is_reported=False):
                url = f"{settings.LAYOVER['PUBLIC_URL']}{reverse('payment-webhook')}"
                event = signing.dumps({"id": payout.pk, "order": payout.order_id}, salt="payments")
                httpx.post(url, data={"event": event}, trust_env=False).raise_for_status()
                paid.filter(pk=payout.pk).update(is_reported=True)
        except Exception as error:
            logging.getLogger(__name__).warning("The bank will try its webhook again: %s", error)
            close_old_connections()


def scripted_model() -> ScriptedModel:
    return ScriptedModel(Typing(WORD_SECONDS, _next_reply))


def _next_reply(request: ModelRequest) -> Any:
    """Play the script from the customer's last message on. The model keeps nothing, so a restart loses nothing."""
    prompt = next(text for role, text in reversed(request.messages) if role == "user")
    if "broken" not in prompt.lower():
        return 'I am a script, and I only know "My order arrived broken."'
    since = list(takewhile(lambda message: message[0] != "user", reversed(request.messages)))
    reply = next(script := _broken_order())
    for role, text in reversed(since):
        if role == "tool":
            reply = script.send(text)
    return reply


def _broken_order() -> Script:
    if not (order := _order((yield call("list_orders")))):
        yield "I am sorry, but I cannot find your order."
    elif order["is_refunded"]:
        yield f"Your {order['item']} has already been refunded in full."
    elif order["is_refund_requested"]:
        yield "We have already asked the bank to refund this order. It has not confirmed that yet."
    else:
        yield from _offer(order)


def _offer(order: dict[str, Any]) -> Script:
    text = (
        f"I am sorry that your {order['item']} arrived broken. You need not send it back. "
        f"I can have the full ${order['cents'] / 100:.2f} paid back to your card, once a colleague has agreed."
    )
    while True:
        answer = yield [text, call("ask", question="Would you like a refund?", suggestions=["Yes", "No"])]
        if answer.startswith("The question timed out"):
            yield "I have not heard from you. Write again if you would like a refund."
        elif NO.fullmatch(answer):
            yield "All right. Write again if you change your mind."
        elif YES.fullmatch(answer):
            yield from _refund(order["id"])
        text = "I am a script, and I only understand yes and no."


def _refund(order_id: int) -> Script:
    result = yield ["I am asking a colleague now.", call("refund", order_id=order_id)]
    order = _order((yield call("list_orders")))  # however that call ended, the order says where the money is
    if not order:
        yield "I am sorry, but I cannot see what has become of your refund. Please write again."
    elif order["is_refunded"]:
        yield ["Your refund is on its way. I will check back with you shortly.", call("sleep", seconds=5)]
        yield "Hello again. Has the money arrived?"
    elif order["is_refund_requested"]:
        yield "We have asked the bank to refund this order. It has not confirmed that yet."
    elif result.startswith("The call was denied"):
        yield "I am sorry, but my colleague did not agree to a refund."
    else:
        yield "I am sorry, but I could not arrange your refund. Write again, and I will try once more."


def _order(result: str) -> Any:
    """The first order in a result of `list_orders`. None if there is none, or the call failed."""
    return json.loads(result)[0] if result.startswith("[{") else None
