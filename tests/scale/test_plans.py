import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from rest_framework.authtoken.models import Token

from sessions_app.engine.worker.sweeper import sweep
from sessions_app.models import Entry
from tests.support import bulk

SESSIONS = 100_000
MOST_ROWS = 12_000  # a list's count stops at 1,001, which takes 10,000 rows when one session in 10 matches


def rows_read(plan):
    """By the scan that reads most."""
    own = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"]
    return max([own if "Scan" in plan["Node Type"] else 0, *map(rows_read, plan.get("Plans", []))])


def widest_scan(work):
    with CaptureQueriesContext(connection) as queries:
        work()
    selects = [query["sql"] for query in queries if query["sql"].startswith("SELECT")]
    with connection.cursor() as cursor:
        plans = {sql: cursor.execute(f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}").fetchone()[0][0] for sql in selects}
    return max((rows_read(plan["Plan"]), sql) for sql, plan in plans.items())


@pytest.fixture
def truncated(transactional_db):
    """Ids start at 1, since one page is found by its number. Deleting so many rows afterwards would take minutes."""

    def truncate():
        with connection.cursor() as cursor:
            cursor.execute("TRUNCATE sessions_app_session RESTART IDENTITY CASCADE")

    truncate()
    yield
    truncate()


@pytest.mark.postgres
@pytest.mark.usefixtures("truncated")
@pytest.mark.long
@pytest.mark.full
def test_the_sweeper_and_every_list_use_indexes_on_a_million_events(admin_client, admin_user, configure):
    def fetch(address):
        assert admin_client.get(address, headers=bearer, follow=True).status_code == 200, address

    configure(AGENTS=["benchmarks.agents"])
    bearer = {"Authorization": f"Bearer {Token.objects.create(user=admin_user).key}"}
    with connection.cursor() as cursor:
        bulk.fill(cursor, SESSIONS)

    addresses = bulk.PAGES | bulk.SEARCHES
    pages = {name: widest_scan(lambda address=address: fetch(address)) for name, address in addresses.items()}
    found = {name: admin_client.get(address, headers=bearer).text for name, address in bulk.SEARCHES.items()}

    assert widest_scan(Entry.objects.filter(kind="no index").exists)[0] > 0.99 * 10 * SESSIONS
    assert widest_scan(lambda: sweep(lambda wake_ups: True))[0] == 0
    assert [name for name in found if "one has" in name and str(bulk.key("session", 77)) not in found[name]] == [
        "a word that none has",
        "metadata that none has",
    ]
    assert {name: scan for name, scan in pages.items() if scan[0] > MOST_ROWS} == {}
