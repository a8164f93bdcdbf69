import pytest
from django.db.models import F

from sessions_app.engine.db.statements import updated
from sessions_app.models import Call, Session
from sessions_app.models.compiled import Compiled
from tests.support.rows import fresh, parked_call

pytestmark = [pytest.mark.usefixtures("db"), pytest.mark.both_databases]


def of_session(session, name):
    return Call.objects.filter(session=session, name=name).select_related("turn")


def values_of(row):
    return {field.name: getattr(row, field.attname) for field in row._meta.concrete_fields}


@pytest.mark.parametrize("given", [lambda row: row, lambda row: row.pk, lambda row: str(row.pk)])
def test_each_use_reads_what_the_orm_reads_with_those_values(given):
    calls, compiled = [parked_call(), parked_call()], Compiled(of_session)

    for call in calls:
        [found] = compiled(given(call.session), call.name).read()
        assert (values_of(found), values_of(found.turn)) == (values_of(fresh(call)), values_of(fresh(call.turn)))
    assert compiled(calls[0].session, "%s'; --").first() is None


@pytest.mark.parametrize("metadata", [None, {"a": "%s \0 \ud800"}, [1.5]])
def test_an_update_stores_each_value_as_its_field_does(metadata):
    ours, other = parked_call().session, parked_call().session
    by_id = Compiled(lambda key: Session.objects.filter(pk=key))

    [written] = updated(by_id(ours), metadata=metadata, fence=F("fence") + 1, due_at=ours.created_at, runtime=None)

    assert values_of(written) == values_of(fresh(ours))
    assert (written.metadata, written.fence, written.due_at) == (metadata, ours.fence + 1, ours.created_at)
    assert (fresh(other).metadata, fresh(other).fence) == ({}, other.fence)
