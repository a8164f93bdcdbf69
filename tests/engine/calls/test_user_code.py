"""However users' code ends, and whatever it changes, the call gets the cause and other work is untouched."""

import asyncio
import contextvars
import sys
from typing import Annotated

import httpx
import pydantic
import pytest
from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone, translation

from sdk_bridge.testing import call
from sessions_app.agents import tool
from sessions_app.engine.jobs.user_code import run_rule
from tests.support.peers import fake_peer
from tests.support.races import in_thread
from tests.support.shop import agent_with, parked_on

pytestmark = pytest.mark.both_databases

tenant = contextvars.ContextVar("tenant", default=None)


def read_after(layover, *functions):
    tools = [tool(name=f"t{number}")(function) for number, function in enumerate(functions)]
    turn = layover.run(agent_with(*tools), *(call(each.name) for each in tools))
    assert turn.state == "completed"
    return [result.removeprefix("The call failed: ") for result in layover.model.requests[-1].results]


def raising(error, cause=None):
    def handler():
        raise error from cause

    return handler


def made_async(function):
    async def handler():
        return function()

    return handler


class Unprintable(Exception):
    def __str__(self):
        raise ValueError


@pytest.mark.parametrize("wrap", [lambda function: function, made_async], ids=["sync", "async"])
@pytest.mark.parametrize(
    ("handler", "cause"),
    [
        (lambda: sys.exit("bad option"), "SystemExit: bad option"),
        (raising(asyncio.CancelledError()), "CancelledError"),
        (raising(GeneratorExit()), "GeneratorExit"),
        (raising(Unprintable()), "Unprintable"),
        (raising(RuntimeError("no order"), KeyError(7)), "RuntimeError: no order (caused by KeyError: 7)"),
        (
            raising(ExceptionGroup("2 errors", [KeyError(1), ExceptionGroup("-", [OSError("x")])])),
            "KeyError: 1; OSError: x",
        ),
    ],
)
def test_however_a_handler_ends_the_model_reads_the_cause(layover, caplog, wrap, handler, cause):
    assert read_after(layover, wrap(handler), wrap(lambda: "Next.")) == [cause, "Next."]
    assert "Traceback" in caplog.text


def test_an_exit_in_a_task_of_a_handlers_own_does_not_end_the_loop(layover):
    async def handler():
        await asyncio.create_task(made_async(lambda: sys.exit("deep"))())

    assert read_after(layover, handler, made_async(lambda: "Next.")) == ["SystemExit: deep", "Next."]


def test_a_validator_or_a_rule_that_exits_harms_only_its_call(layover):
    @tool
    def checked(value: Annotated[int, pydantic.AfterValidator(lambda value: sys.exit("no"))]) -> None: ...

    gated = tool(name="gated", needs_approval=True)(lambda: None)
    agent = agent_with(checked, gated, approval_rule=lambda request: sys.exit("no"))

    turn = layover.run(agent, call("checked", value=1), call("gated"))

    assert [each.status for each in turn.calls.all()] == ["failed", "pending"]
    assert layover.model.requests[-1].results == ["The call failed: Invalid arguments: SystemExit: no"]


def test_a_failed_test_passes_through():
    with pytest.raises(pytest.fail.Exception, match="says so"):
        run_rule(raising(pytest.fail.Exception("A user's test says so.")))


@pytest.mark.parametrize("wrap", [lambda function: function, made_async], ids=["sync", "async"])
def test_each_handler_starts_clean(layover, wrap):
    def meddle():
        translation.activate("de")
        timezone.activate("Asia/Tokyo")
        tenant.set("acme")
        return translation.gettext_lazy("Yes")

    def look():
        return f"{translation.get_language()} {timezone.get_current_timezone_name()} {tenant.get()}"

    with translation.override("fr"), timezone.override("Europe/Oslo"):  # as another of the host's tasks leaves them
        assert read_after(layover, wrap(meddle), wrap(look), look) == ["Ja", "en-us UTC None", "en-us UTC None"]
        assert look() == "fr Europe/Oslo None"


@pytest.mark.parametrize("begin", [lambda: transaction.set_autocommit(False), lambda: transaction.atomic().__enter__()])
def test_a_transaction_that_a_handler_leaves_open_is_rolled_back_and_named(layover, begin):
    def careless():
        begin()
        User.objects.create(username="ada")

    turn = parked_on(layover, agent_with(tool(careless)), call("careless"))

    in_thread(lambda: layover.worker.perform("layover.run_tool", turn.calls.get().id)).result()

    assert "left a database transaction open" in turn.calls.get().terminal_event.output
    assert User.objects.count() == 0


def test_calls_share_one_async_client(layover):
    async def fetch():
        return (await client.get(server.url)).status_code

    client = httpx.AsyncClient(trust_env=False)
    with fake_peer(keep_alive=True) as server:
        assert read_after(layover, fetch, fetch, fetch, fetch) == ["202"] * 4


def test_async_handlers_run_side_by_side_and_can_use_the_orm(layover):
    @tool
    async def meet(name: str) -> list:
        await asyncio.wait_for(both.wait(), 20)
        return User.objects.filter(pk=(await User.objects.aget(username=name)).pk).values_list("username", flat=True)

    both = asyncio.Barrier(2)
    User.objects.bulk_create([User(username="ada"), User(username="bob")])
    turn = parked_on(layover, agent_with(meet), [call("meet", name="ada"), call("meet", name="bob")])

    for thread in [
        in_thread(lambda each=each: layover.worker.perform("layover.run_tool", each.id)) for each in turn.calls.all()
    ]:
        thread.result()

    assert (layover.resume(turn).state, layover.model.requests[-1].results) == ("completed", ['["ada"]', '["bob"]'])
