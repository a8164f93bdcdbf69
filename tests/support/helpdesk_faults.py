"""Faults for the helpdesk's process, which loads this as a module of agents. A file in its home turns one on."""

import os
import signal
from pathlib import Path

import httpx
from helpdesk import agents, stand_ins

from sessions_app import engine
from sessions_app.testing import Fail

HOME = Path(os.environ["LAYOVER_HOME"])


def is_on(fault):
    return (HOME / fault).exists()


def die_once_if(fault):
    if is_on(fault):
        (HOME / fault).unlink()
        os.kill(os.getpid(), signal.SIGKILL)


def dying_around(function, name):
    def wrapped(*args, **kwargs):
        die_once_if(f"kill before {name}")
        result = function(*args, **kwargs)
        die_once_if(f"kill after {name}")
        return result

    return wrapped


def post(*args, real=httpx.post, **kwargs):
    if is_on("no webhooks"):
        raise httpx.ConnectError("The test holds webhooks back.")
    return real(*args, **kwargs)


def step_for(model, request, real=stand_ins.ScriptedModel.step_for):
    if request.messages[-1][0] == "tool":
        die_once_if("kill in a reply")
    return Fail(400, "Unknown parameter: messages.0") if is_on("bad model") else real(model, request)


agents.send_refund = dying_around(agents.send_refund, "the bank is asked")
engine.deliver = dying_around(engine.deliver, "the event is delivered")
httpx.post = dying_around(post, "the webhook is answered")
stand_ins.ScriptedModel.step_for = step_for
stand_ins.WORD_SECONDS = stand_ins.PAYMENT_SECONDS = 0
