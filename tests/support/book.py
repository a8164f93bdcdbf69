"""A turn that outgrows any context: a book is read, 4 kB at a time."""

import os
import re

from sdk_bridge.providers.step import SUMMARISER
from sdk_bridge.testing import Think, call
from sessions_app.agents import Agent, Provider, tool

TASK = "Read the book, page by page."
provider = Provider(base_url=os.environ.get("MODEL_URL", ""), max_prompt_tokens=20_000)


class Reader:
    """Asks for the page after the last that it can see. Its summaries name no page, so it has to read each itself."""

    def __init__(self, pages, summary="Some pages were read.", between_steps=lambda number: None):
        self.pages, self.summary, self.summaries, self.ran = pages, summary, 0, []

        @tool
        def page(number: int) -> str:
            self.ran.append(number)
            between_steps(number)
            return f"<page {number}> " + "word " * 800

        self.agent = Agent("reader", model="scripted", provider=provider, tools=[page])

    def __call__(self, request):
        if SUMMARISER in request.text:
            self.summaries += 1
            return self.summary
        assert TASK in request.text
        last = max(map(int, re.findall(r"<page (\d+)>", request.text)), default=0)
        return Think("On.", call("page", number=last + 1)) if last < self.pages else "Read it all."


deployed = Reader(pages=0).agent
