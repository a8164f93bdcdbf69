"""The agents of release 2's database, besides a deployment's usual ones. They use only public names."""

from dataclasses import replace
from pathlib import Path

from sessions_app.agents import Agent, Attachment, tool
from tests.support.deployed_agents import hook, provider, refund
from tests.support.files import png


@tool
def label() -> Attachment:
    return Attachment("label.png", png(2))


@tool
def page(number: int) -> str:
    return f"<page {number}> " + "word " * 800


def hook_that_fails_until_the_upgrade(turn):
    if not Path("go-on").exists():
        raise RuntimeError("The mail server is down.")
    hook(turn)


priced = replace(provider, prices={"scripted": {"input": 2, "output": 8}})
clerk = Agent("clerk", model="scripted", provider=priced, tools=[label, refund])
reader = Agent("reader", model="scripted", provider=replace(provider, max_prompt_tokens=6000), tools=[page, refund])
mailer = Agent("mailer", model="scripted", provider=provider, on_finished=hook_that_fails_until_the_upgrade)
