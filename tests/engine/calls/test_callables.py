"""Tools as people write them: any callable, any decorator, and any types."""

import asyncio
import enum
import functools
import math
import uuid
from datetime import date
from decimal import Decimal
from types import MappingProxyType
from typing import TYPE_CHECKING, Annotated

import pydantic
import pytest
from django import forms
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from django.core.paginator import Paginator
from django.db import transaction
from django.db.models import FileField
from django.db.models.fields.files import FieldFile
from django.http import JsonResponse, QueryDict
from django.urls import reverse_lazy
from django.utils.functional import SimpleLazyObject
from django.utils.translation import gettext_lazy

from sdk_bridge.testing import call
from sessions_app import engine
from sessions_app.agents import RemoteAgent, ToolContext, tool
from sessions_app.models import TerminalEvent
from tests.support.rows import parked_call
from tests.support.shop import agent_with

if TYPE_CHECKING:
    from nowhere import Forecast


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def weather(key: str, city: "str") -> "Forecast":
    """Today's weather."""
    return f"{key} {city}"


async def weather_later(key: str, city: str) -> str:
    """Today's weather."""
    await asyncio.sleep(0)
    return f"{key} {city}"


def by_position(city: str, /) -> str:
    """Today's weather."""
    return f"k {city}"


class Station:
    def __call__(self, city: "str") -> str:
        """Today's weather."""
        return f"k {city}"

    async def ask(self, city: str):
        """Today's weather."""
        return weather_later("k", city)  # the `await` is forgotten

    def __bool__(self):
        return False


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (functools.partial(weather, "k"), "weather"),
        (functools.partial(weather, key="k"), "weather"),
        (functools.update_wrapper(functools.partial(weather, key="k"), weather), "weather"),
        (logged(functools.update_wrapper(functools.partial(weather, "k"), weather)), "weather"),
        (logged(functools.partial(weather, key="k")), "named"),
        (functools.partial(logged(weather_later), key="k"), "weather_later"),
        (functools.partial(functools.cache(weather), "k"), "weather"),
        (transaction.atomic(by_position), "by_position"),
        (Station(), "Station"),
        (logged(Station().ask), "ask"),
    ],
)
def test_any_callable_with_a_signature_works(layover, function, name):
    declared = tool(name=name)(function) if name == "named" else tool(function)

    layover.run(agent_with(declared), call(name, city="Oslo"))

    offered = layover.model.requests[0].tools[name]
    assert (offered["description"], list(offered["parameters"]["properties"])) == ("Today's weather.", ["city"])
    assert layover.model.requests[-1].results == ["k Oslo"]


@pytest.mark.parametrize("deferred", [False, True])
@pytest.mark.parametrize("form", ["coroutine", "generator", "async generator"])
def test_what_has_to_be_driven_is_run_to_its_end(layover, form, deferred):
    def generator():
        yield 1
        ran.append(form)

    async def async_generator():
        yield 1
        ran.append(form)

    async def coroutine():
        ran.append(form)
        return [1]

    ran, function = [], {"coroutine": coroutine, "generator": generator, "async generator": async_generator}[form]

    layover.run(agent_with(tool(name="go", deferred=deferred)(logged(function))), call("go"))

    assert (ran, layover.model.requests[-1].results) == ([form], [] if deferred else ["[1]"])


def test_options_by_position_are_refused_at_once():
    with pytest.raises(TypeError, match=r"takes a function, not 'refund'.*@tool\(name="):
        tool("refund")


def test_lazy_texts_are_sent_as_text(layover):
    @tool(description=gettext_lazy("Yes"))
    def agree(how: Annotated[str, pydantic.Field(description=gettext_lazy("No"))]) -> None: ...

    scout = RemoteAgent("scout", description=gettext_lazy("Unknown"), url="http://127.0.0.1:0")

    assert layover.run(agent_with(agree, scout), "Hello.").state == "completed"
    tools = layover.model.requests[0].tools
    assert (tools["agree"]["description"], tools["scout"]["description"]) == ("Yes", "Unknown")
    assert tools["agree"]["parameters"]["properties"]["how"]["description"] == "No"


@tool(needs_approval=True)
def search(
    sender: Annotated[str, pydantic.Field(alias="from")],
    limit: Annotated[int, pydantic.Field(default=5)],
    tags: Annotated[list[str], pydantic.Field(default_factory=list)],
    recipient: str = pydantic.Field("me", alias="to"),
) -> list:
    return [sender, limit, tags, recipient]


@pytest.mark.parametrize(
    ("given", "read"), [({"from": "ada"}, '["ada", 5, [], "me"]'), ({"from": "a", "to": "b"}, '["a", 5, [], "b"]')]
)
def test_a_fields_default_and_alias_are_honoured(layover, given, read):
    layover.run(agent_with(search, approval_rule=lambda request: True), call("search", **given))

    schema = layover.model.requests[0].tools["search"]["parameters"]
    assert (list(schema["properties"]), schema["required"]) == (["from", "limit", "tags", "to"], ["from"])
    assert layover.model.requests[-1].results == [read]


class Colour(enum.Enum):
    RED = "red"


class Strict(pydantic.BaseModel, strict=True):
    on: date
    id: uuid.UUID
    colour: Colour
    pair: tuple[int, float]
    tags: set[str]
    price: Decimal


def test_all_json_that_fits_the_schema_is_accepted(layover):
    @tool
    def take(order: Strict, zero: float) -> None:
        got.extend([order, zero])

    got, key = [], uuid.uuid4()
    order = {"on": "2026-03-04", "id": str(key), "colour": "red", "pair": [1, 2], "tags": ["a"], "price": 1.5}

    layover.run(agent_with(take), call("take", order=order, zero=0))

    expected = Strict(on=date(2026, 3, 4), id=key, colour=Colour.RED, pair=(1, 2.0), tags={"a"}, price=Decimal("1.5"))
    assert got == [expected, 0.0]


class Signup(forms.Form):
    email = forms.EmailField()


class Reading(pydantic.BaseModel):
    value: float


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (lambda: gettext_lazy("Yes"), "Yes"),
        (lambda: {gettext_lazy("No"): reverse_lazy("layover:health")}, '{"No": "/healthz"}'),
        (lambda: User.objects.values("username"), '[{"username": "ada"}]'),
        (
            lambda: {"page": Paginator(User.objects.order_by("pk").values_list("username"), 5).page(1)},
            '{"page": [["ada"]]}',
        ),
        (lambda: [math.inf, -math.inf, math.nan], '["Infinity", "-Infinity", "NaN"]'),
        (lambda: Reading(value=math.inf), '{"value": "Infinity"}'),
        (lambda: [MappingProxyType({"a": 1}), {"a": 1}.keys(), range(2)], '[{"a": 1}, ["a"], [0, 1]]'),
        (lambda: {"errors": Signup({}).errors}, '{"errors": {"email": ["This field is required."]}}'),
        (lambda: User.objects.values_list("username", named=True), '[{"username": "ada"}]'),
        (lambda: [FieldFile(None, FileField(), name) for name in ("notes.txt", None)], '["notes.txt", ""]'),
        (lambda: QueryDict("a=1&a=2"), '{"a": ["1", "2"]}'),
        (lambda: SimpleLazyObject(lambda: {"a": 1}), '{"a": 1}'),
    ],
)
def test_djangos_usual_values_can_be_returned(layover, make, read):
    User.objects.create(username="ada")

    layover.run(agent_with(tool(name="give")(make)), call("give"))

    assert layover.model.requests[-1].results == [read]


def test_a_model_instance_is_not_given_away_whole(layover):
    User.objects.create(username="ada")

    layover.run(agent_with(tool(name="give")(lambda: User.objects.all())), call("give"))

    assert "User is a model instance. Pick its fields" in layover.model.requests[-1].results[0]


def test_a_response_is_not_taken_for_a_list_of_its_chunks(layover):
    layover.run(agent_with(tool(name="give")(lambda: JsonResponse({}))), call("give"))

    assert "JsonResponse has no JSON form" in layover.model.requests[-1].results[0]


@pytest.mark.no_runtime
@pytest.mark.parametrize(
    ("source", "words"), [(tool(name="a")(lambda *args: 1), "functools.wraps"), (weather, "@tool")]
)
def test_the_fixture_names_a_tool_that_no_worker_would_start_with(layover, source, words):
    with pytest.raises(ImproperlyConfigured, match=words):
        layover.run(agent_with(source), "Hello.")


@pytest.mark.no_runtime
def test_resolve_takes_the_same_values_and_refuses_a_number_that_json_lacks(layover):
    job = parked_call()

    with pytest.raises(engine.InvalidInput, match="Out of range float"):
        engine.resolve(job, {"ratio": math.inf})
    engine.resolve(job, {"reading": Reading(value=1.5), "on": date(2026, 3, 4), "sum": Decimal("1.5")})

    assert TerminalEvent.objects.get().output == {"reading": {"value": 1.5}, "on": "2026-03-04", "sum": 1.5}


@pytest.mark.parametrize(("number", "total"), [("0.00", "1.0"), ("0.10000000000000001", "1.1"), ("-0e0", "1.0")])
def test_a_tool_gets_ordinary_numbers_in_metadata(layover, api, number, total):
    @tool
    def add(ctx: ToolContext) -> float:
        return ctx.metadata["credit"] + 1

    layover.use(agent_with(add))
    prompt = layover.model.script(call("add"))

    api.post("/api/v1/sessions", f'{{"agent": "shop", "prompt": "{prompt}", "metadata": {{"credit": {number}}}}}')
    layover.work()

    assert layover.model.requests[-1].results == [total]


@pytest.mark.parametrize(
    ("password", "result", "stored"),
    [
        ("123456789012", {"pin": 123456789012, "n": 1}, {"pin": "[redacted]", "n": 1}),
        ("123456789012", {"123456789012": "is 123456789012"}, {"[redacted]": "is [redacted]"}),
        ("not-a-password", "\not-a-password", "\not-a-password"),
    ],
)
def test_a_secret_is_redacted_wherever_it_stands_in_a_result(layover, password, result, stored):
    scout = RemoteAgent("scout", description="-", url="http://127.0.0.1:0", basic_auth=("ada", password))

    layover.run(agent_with(tool(name="give")(lambda: result), scout), call("give"))

    assert TerminalEvent.objects.get().output == stored
