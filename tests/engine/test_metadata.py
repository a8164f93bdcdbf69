from datetime import date
from uuid import UUID

import pytest
from django.utils import timezone

from sessions_app import engine
from sessions_app.engine.prune import prune
from sessions_app.models import MetadataValue, SearchEntry, Session

pytestmark = [pytest.mark.no_runtime, pytest.mark.both_databases]

VALUES = [
    "acme",
    "Acme",
    "7",
    7,
    1,
    True,
    None,
    "",
    "a\0\ud800",
    1.5,
    [1, 2],
    {"b": 1, "a": 2},
    UUID(int=5),
    date(2026, 1, 2),
]


@pytest.fixture
def start(layover, shop):
    return lambda **metadata: engine.start_session(layover.use(shop.agent), "Go.", metadata=metadata)


def test_each_value_finds_only_its_own_session(start):
    sessions = [start(key=value) for value in VALUES]
    start(other="acme")

    assert [Session.objects.with_metadata(key=value).get() for value in VALUES] == sessions
    assert Session.objects.with_metadata(key=7.0).get() == sessions[3]
    assert Session.objects.with_metadata(key={"a": 2, "b": 1}).get() == sessions[11]


def test_every_key_has_to_match(start):
    both = start(tenant="acme", self="me")
    start(tenant="acme")

    assert Session.objects.filter(agent="shop").with_metadata(tenant="acme", self="me").get() == both
    assert Session.objects.with_metadata().count() == 2


def test_over_rest_a_value_is_text_or_what_it_spells(start, api):
    text, number, _ = start(order="7", tenant="acme"), start(order=7), start(order=70)

    def found(query):
        return [each["id"] for each in api.get(f"/api/v1/sessions?{query}").json()["results"]]

    assert found("metadata.order=7") == [str(number.pk), str(text.pk)]
    assert found("metadata.order=7&metadata.tenant=acme&agent=shop") == [str(text.pk)]
    assert found("metadata.order=%00") == found("metadata.=7") == []
    assert api.get("/api/v1/sessions?tenant=acme").json()["error"].endswith("state, metadata.<key>.")
    for query in (
        "metadata=7",
        "metadata.order=7&metadata.order=70",
        "&".join(f"metadata.{number}=1" for number in range(11)),
    ):
        assert api.get(f"/api/v1/sessions?{query}").status_code == 400


def test_a_pruned_session_leaves_no_word_behind(start):
    engine.cancel(start(tenant="acme"))

    assert sum(prune(timezone.now(), 10)) == 1
    assert (SearchEntry.objects.count(), MetadataValue.objects.count()) == (0, 0)
