"""A payment provider and a model that need no account."""

import json
import threading
import uuid
from typing import Any

import httpx
from django.conf import settings
from django.core import signing
from django.urls import reverse

from sessions_app.testing import ModelRequest, ScriptedModel, Typing, call

PAYMENT_SECONDS = 2
WORD_SECONDS = 0.1


def send_refund(order_id: int) -> None:
    url = f"{settings.LAYOVER['PUBLIC_URL']}{reverse('payment-webhook')}"
    event = signing.dumps({"id": uuid.uuid4().hex, "order": order_id}, salt="payments")
    threading.Timer(PAYMENT_SECONDS, lambda: httpx.post(url, data={"event": event}, trust_env=False)).start()


def scripted_model() -> ScriptedModel:
    model = ScriptedModel(Typing(WORD_SECONDS, 'I am a script, and I only know "My order arrived broken."'))
    steps = [Typing(WORD_SECONDS, step) for step in (_offer, _refund, _confirm, "Hello again. Has the money arrived?")]
    model.script(call("list_orders"), *steps, prompt="broken")
    return model


def _order(request: ModelRequest) -> Any:
    return next(json.loads(result) for result in reversed(request.results) if result.startswith("["))[0]


def _offer(request: ModelRequest) -> Any:
    order = _order(request)
    text = (
        f"I am sorry that your {order['item']} arrived broken. You need not send it back. "
        f"I can have the full ${order['cents'] / 100:.2f} paid back to your card, once a colleague has agreed."
    )
    return [text, call("ask_user", question="Would you like a refund?", choices=["Yes", "No"])]


def _refund(request: ModelRequest) -> Any:
    if request.results[-1] != "Yes":
        return "All right. Write again if you change your mind."
    return ["I am asking a colleague now.", call("refund", order_id=_order(request)["id"])]


def _confirm(request: ModelRequest) -> Any:
    if "has been sent" not in request.results[-1]:
        return "I am sorry, but I could not refund this order."
    return ["Your refund is on its way. I will check back with you shortly.", call("sleep", seconds=5)]
