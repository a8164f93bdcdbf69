"""The verdict, from the senders' record, the handlers' record, and what the model server received."""

import re
from collections import Counter

# The instructions gain this paragraph when a command is cut short, in a loaded session as in a restored one.
UNDONE = re.compile(
    r"\n\nNotices about your working folder, the newest last:"
    r"(\n- A use of bash was cut short: .* What that run changed in the working folder is undone, .* files\.)+"
)


def violations(played, starts):
    """How often each promise was broken. A clean run is all zeros."""
    handlers = Counter(start["value"] for start in starts if start["tool"] not in ("look", "bash"))
    commands = Counter(start["value"] for start in starts if start["tool"] == "bash")
    readings = [count for turn in played for count in _readings(turn)]
    return {
        "turns that did not complete": sum(not _ended_well(turn) for turn in played),
        "results lost": sum(count == 0 for count in readings),
        "results doubled": sum(count > 1 for count in readings),
        "losing results that the model read": sum(_lies(turn) for turn in played),
        "non-idempotent handlers started twice": sum(count > 1 for count in handlers.values()),
        "commands started twice": sum(count > 1 for count in commands.values()),
        "denied calls started": sum(handlers[value] + commands[value] for turn in played for value in turn.denied),
        "requests whose history had changed": histories(played).count(False),
    }


def histories(played):
    """For each step in a turn's last request: whether what stands before it is what that step was asked with."""
    asked = {reasoning: _history(request) for turn in played for reasoning, request in turn.steps.items()}
    lasts = [_history(turn.answers[turn.output]) for turn in played if turn.output in turn.answers]
    return [
        messages[:index] == asked.get(message.get("reasoning_content"))
        for messages in lasts
        for index, message in enumerate(messages)
        if message.get("tool_calls")
    ]


def results_checked(played):
    return sum(len(_readings(turn)) for turn in played)


def _history(request):
    """Return a request's messages, with no notices of undone commands in its instructions."""
    return [
        message | {"content": UNDONE.sub("", message["content"])} if message["role"] == "system" else message
        for message in request.body["messages"]
    ]


def _ended_well(turn):
    return turn.output in turn.answers if turn.state == "completed" else turn.state == "cancelled" and turn.cancel_sent


def _readings(turn):
    """How often each result is in the request that got the turn's final answer. Earlier turns' count too."""
    if not (request := turn.answers.get(turn.output)):
        return []
    counts = []
    while turn:
        if turn.state == "completed":
            read = [value for value in turn.values if value not in turn.denied]
            counts += [request.text.count(f"<{each}>") + _wakings(request, each) * (each in turn.naps) for each in read]
        turn = turn.earlier
    return counts


def _wakings(request, value):
    """How often the call with this value has a timer's result."""
    messages = request.body["messages"]
    calls = [each for message in messages for each in message.get("tool_calls") or ()]
    ids = {each["id"] for each in calls if value in str(each.get("function"))}
    return sum(each.get("tool_call_id") in ids and "The sleep is over" in str(each["content"]) for each in messages)


def _lies(turn):
    return sum(lie in request.text for lie in turn.forbidden for request in turn.answers.values())
