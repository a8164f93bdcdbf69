"""No REST route acts on a request that it did not understand."""

import json

import pytest
from django.db import transaction
from django.urls import reverse

from sessions_app.models import Call, KeyedEvent, Session, Turn
from tests.support.route_walk import BODIES, CHANGED, new_scene
from tests.support.rows import fresh, parked_call

pytestmark = pytest.mark.no_runtime


@pytest.fixture
def posts(layover, shop):
    """Every POST of the REST API, as its address and a body that it takes."""
    layover.use(shop.agent)
    it = new_scene()
    rows = {
        "approve": it.approval,
        "deny": it.approval,
        "answer": it.question,
        "resolve": it.job,
        "extend": it.job,
        "retry-call": it.unknown,
        "retry-turn": it.failed,
        "cancel": it.session,
        "turns": it.session,
    }
    return {reverse(f"layover:{name}", args=[row.pk]): BODIES.get(name, {}) for name, row in rows.items()} | {
        "/api/v1/sessions": {"agent": "shop", "prompt": "Go."},
        "/api/v1/events": {"key": "k"},
    }


def test_the_walk_has_every_post_and_each_takes_its_body(api, posts):
    paths = api.get("/api/v1/openapi.json").json()["paths"]
    assert len(posts) == sum("post" in methods for path, methods in paths.items() if path.startswith("/api/"))

    for address, body in posts.items():
        with transaction.atomic():
            assert api.post(address, body).status_code in (200, 201, 202), address
            transaction.set_rollback(True)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda address, body: (address, json.dumps(body | {"approved": False})), "'approved'"),
        (lambda address, body: (address, json.dumps(body | {"cents": 500})), "'cents'"),
        (lambda address, body: (f"{address}?approved=false", json.dumps(body)), "'approved'"),
        (lambda address, body: (address, '{"reason": "a", "reason": "b"}'), "'reason' is given twice"),
        (lambda address, body: (address, "approved=false"), "Invalid JSON"),
        (lambda address, body: (address, b"\xff\xfa"), "Invalid JSON"),
        (lambda address, body: (address, "false"), "Expected a dictionary"),
        (lambda address, body: (address, "null"), "No data"),
    ],
)
def test_what_is_not_understood_is_named_and_changes_nothing(api, posts, spoil, words):
    def stored():
        return [list(model.objects.values()) for model in (Session, Turn, Call, KeyedEvent)]

    before = stored()

    for address, body in posts.items():
        response = api.generic("POST", *spoil(address, body))
        assert (response.status_code, words in response.text) == (400, True), (address, response.text)

    assert stored() == before


def test_an_attachments_unknown_field_is_named(api, layover, shop):
    layover.use(shop.agent)
    files = [{"name": "a", "data": "YQ==", "mediaType": "text/csv"}]

    response = api.post("/api/v1/sessions", {"agent": "shop", "prompt": "Go.", "attachments": files})

    assert (response.status_code, "'mediaType'" in response.text) == (400, True)


@pytest.mark.parametrize(
    ("route", "words"),
    [
        ("files?status=added", "'status'"),
        ("files?cursor=guess", "not the next_cursor"),
        ("files?limit=201", "limit"),
        (f"files/{CHANGED}/content?version=1", "'version'"),
        (f"files/{CHANGED}/diff?context=9", "'context'"),
        ("folder-notices?code=undone", "'code'"),
    ],
)
def test_the_routes_of_a_folder_name_a_parameter_that_they_do_not_take(api, route, words):
    response = api.get(f"/api/v1/sessions/{new_scene().session.pk}/{route}")

    assert (response.status_code, words in response.text) == (400, True)


def test_a_filter_that_is_given_twice_is_refused(api):
    response = api.get("/api/v1/calls?state=pending&state=unknown")

    assert (response.status_code, "'state' can be given only once" in response.text) == (400, True)


@pytest.mark.parametrize(
    ("schema", "route", "fields"),
    [
        ("Approval", "approve", {"kind": "permission"}),
        ("Denial", "deny", {"kind": "permission"}),
        ("Answer", "answer", {"kind": "question", "question": "Sure?"}),
        ("Resolution", "resolve", {}),
        ("Extension", "extend", {}),
    ],
)
def test_the_reference_pages_example_works_on_any_call(api, layover, shop, schema, route, fields):
    layover.use(shop.agent)
    example = api.get("/api/v1/openapi.json").json()["components"]["schemas"][schema]["example"]
    call = parked_call(name="refund", arguments={"cents": 900}, **fields)

    assert api.post(f"/api/v1/calls/{call.pk}/{route}", example).status_code == 200
    assert fresh(call).is_open == (route == "extend")
