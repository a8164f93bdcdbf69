"""A script in place of a model. It knows one mend, and chooses each step by what the last tool really returned."""

import json
import re
from collections.abc import Generator
from itertools import takewhile
from typing import Any

from sessions_app.testing import ModelRequest, ScriptedModel, call

WRONG = "    share = cents // people\n    return [share] * people\n"
RIGHT = "    share, rest = divmod(cents, people)\n    return [share + 1] * rest + [share] * (people - rest)\n"

Script = Generator[Any, str, None]  # it yields each reply, and is sent the result of that reply's tool call


def scripted_model() -> ScriptedModel:
    return ScriptedModel(_next_reply)


def _next_reply(request: ModelRequest) -> Any:
    """Play the script from the last prompt on. The model keeps nothing, so a restart loses nothing."""
    since = list(takewhile(lambda message: not _is_prompt(*message), reversed(request.messages)))
    folder = re.findall(r"Current working directory: (.+)", request.text)[0]
    reply = next(script := _mend(f"{folder}/bills.py"))
    for role, text in reversed(since):
        if role == "tool":
            reply = script.send(text)
    return reply


def _is_prompt(role: str, text: str) -> bool:
    return role == "user" and not text.startswith("<skill-context")  # a skill's text comes as a user's message too


def _mend(path: str) -> Script:
    yield call("skill", skill="mend-a-test")
    log = yield call("bash", command="python3 -m unittest", description="Run the tests")
    if re.search(r"^FAILED ", log, re.MULTILINE):
        source = yield call("view", path=path)
        if not all(line in source for line in WRONG.splitlines()):
            yield f"The tests fail, and I am a script that knows no mend for this.{_quoted(log)}"
        edit = call("edit", path=path, old_str=WRONG, new_str=RIGHT)
        result = yield ["`split` drops the cents that are left over. I will hand them out.", edit]
        if "updated with changes" not in result:
            yield f"I could not change `bills.py`, so the tests still fail.{_quoted(result)}"
    elif not re.search(r"^OK$", log, re.MULTILINE):
        yield f"I could not run the tests.{_quoted(log)}"
    yield _verdict((yield ["I am sending my changes to CI.", call("run_ci")]))


def _verdict(result: str) -> str:
    try:
        build = json.loads(result)
        passed_before, passed, log = build["before"]["passed"], build["after"]["passed"], build["after"]["log"]
    except (ValueError, LookupError, TypeError):  # the call was denied, failed, timed out or was resolved by hand
        return f"I have no result from CI, so I cannot say that the tests pass.{_quoted(result)}"
    if not passed:
        return f"The tests still fail in CI.{_quoted(log)}"
    return f"CI {'passed' if passed_before else 'failed'} without my changes, and passes with them.{_quoted(log)}"


def _quoted(text: str) -> str:
    return f"\n\n```\n{text.strip()}\n```"
