"""The verdict on timers, child sessions, tasks over A2A and hooks. The hooks' own record is compared with the rows."""

from collections import defaultdict

import psycopg

KINDS = "SELECT kind, count(*) FROM sessions_app_call WHERE kind IN ('question', 'timer', 'event', 'agent') GROUP BY 1"
EARLY = """
    SELECT count(*) FROM sessions_app_call c JOIN sessions_app_terminalevent e ON e.call_id = c.id
    WHERE e.source = 'timer' AND e.created_at < c.wakes_at
"""
ORPHANS = """
    SELECT count(*) FROM sessions_app_session s JOIN sessions_app_turn t ON t.session_id = s.id
    JOIN sessions_app_call c ON c.id = s.parent_call_id WHERE t.ended_at IS NULL AND c.state = 'settled'
"""
# Each call over A2A has to have one session at its callee, and no more. Its prompt is unique.
BY_A2A = """
    SELECT count(*), count(*) - count(DISTINCT t.prompt), count(*) FILTER (WHERE t.ended_at IS NULL)
    FROM sessions_app_turn t JOIN sessions_app_caller c ON c.session_id = t.session_id WHERE c.protocol_name = 'a2a'
"""
# A wait whose event was there first has not waited.
CHANGES = """
    SELECT s.id::text, change.id::text FROM sessions_app_session s JOIN (
        SELECT session_id, id, ended_at AS at FROM sessions_app_turn WHERE ended_at IS NOT NULL
        UNION ALL
        SELECT session_id, id, created_at FROM sessions_app_call c WHERE kind NOT IN ('tool', 'command')
        AND NOT EXISTS (SELECT FROM sessions_app_delivery WHERE call_id = c.id AND verdict = 'early')
    ) change ON change.session_id = s.id
    WHERE s.agent NOT IN ('helper', 'prod') ORDER BY at
"""


def verdict(cluster):
    """Returns figures, and violations."""
    expected, heard = defaultdict(list), cluster.site.hooks_heard()
    with psycopg.connect(cluster.postgres.url()) as database:
        for session, row in database.execute(CHANGES):
            expected[session].append(row)
        figures = {f"{kind} calls": count for kind, count in sorted(database.execute(KINDS))}
        (early,), (orphans,) = (database.execute(query).fetchone() for query in (EARLY, ORPHANS))
        figures["tasks over A2A"], doubled, left = database.execute(BY_A2A).fetchone()
    in_order = (
        [row for row in heard[key] if row in rows] == [row for row in rows if row in heard[key]]
        for key, rows in expected.items()
    )
    return figures | {"hooks looked for": sum(map(len, expected.values()))}, {
        "timers that were early": early,
        "children left at work": orphans,
        "tasks over A2A started twice": doubled,
        "tasks over A2A left at work": left,
        "hooks lost": sum(len(set(rows) - set(heard[key])) for key, rows in expected.items()),
        "sessions with hooks out of order": list(in_order).count(False),
    }
