"""A conversation with a provider, a model step at a time, with no runtime and no database."""

from dataclasses import replace

from sdk_bridge.providers.endpoint import Endpoint
from sdk_bridge.providers.history import CallResult, File, Prompt, Reply, Request, Results, ToolSpec
from sdk_bridge.providers.notes import Notes
from sdk_bridge.providers.provider import Provider
from sdk_bridge.providers.step import ModelStep

from .models import raw_provider, streamed

MODELS = {
    "completions": ("gpt-4.1", {}),
    "responses": ("gpt-5.4", {"wire_api": "responses"}),
    "anthropic": ("claude-sonnet-5-5", {"type": "anthropic"}),
}


class Steps:
    def __init__(self, server, wire="completions", model="", *, tools=(), schema=None, silence=30, **fields):
        usual_model, usual_fields = MODELS[wire]
        self.endpoint = Endpoint(Provider(base_url=server.url, **usual_fields | fields), model or usual_model)
        self.request = Request("Help.", [], tuple(tools), schema)
        self.usage, self.changes, self._silence, self._notes = [], [], silence, b""

    def say(self, text="Go.", *files):
        return self.add(Prompt(text, files))

    def give(self, reply, text="Fine."):
        return self.add(Results(tuple(CallResult(call.id, text) for call in reply.calls)))

    def change(self, **fields):
        self.request = replace(self.request, **fields)

    def add(self, entry):
        """Take a step. As in a session, the notes are restored for it, and kept only if it ends well."""
        notes = Notes(self._notes)
        self.step = ModelStep(self.endpoint, notes, self._silence, lambda usage, _: self.usage.append(usage))
        self.request.history.append(entry)
        running, self.drafts = self.step.run(self.request), {}
        try:
            while True:
                if (delta := next(running)).text:
                    self.drafts[delta.message] = self.drafts.get(delta.message, "") + delta.text
        except StopIteration as end:
            reply = end.value
        self._notes += notes.take_unsaved()
        self.changes += self.step.changes
        if isinstance(reply, Reply):
            self.request.history.append(Reply(reply.text, reply.calls))
        return reply


def one_step(*events, wire="completions", **options):
    """Return the steps, and the reply, of a provider that streams these events each time that it is asked."""
    with raw_provider(streamed(*events)) as provider:
        steps = Steps(provider, wire, **options)
        return steps, steps.say()


def spec(name, **schema):
    return ToolSpec(name, "It helps.", {"type": "object", "properties": {}, **schema})


def picture(name, size=1):
    return File("image/png", name.encode().hex() * 4 * size, name, name)


def document(name):
    return replace(picture(name), media_type="application/pdf")
