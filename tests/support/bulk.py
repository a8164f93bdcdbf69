"""A PostgreSQL database of any size, written in SQL because the engine would take hours.

Its sessions were started over 30 days. Each has a turn that is parked on a call and, before that, a turn
that has ended, with 10 events, a checkpoint, a settled call and a delivery. One in ten was delegated to us.
"""

import json
import uuid
import zlib
from hashlib import md5


def key(kind, number=7):
    return uuid.UUID(md5(f"{kind}{number}".encode()).hexdigest())


CONSOLE = "/admin/sessions_app/"
PAGES = {
    "overview": CONSOLE,
    "sessions": f"{CONSOLE}session/",
    "sessions, parked": f"{CONSOLE}session/?state=parked",
    "sessions, failed": f"{CONSOLE}session/?state=failed",
    "sessions, running": f"{CONSOLE}session/?state=running",
    "sessions, due": f"{CONSOLE}session/?state=due",
    "sessions of an agent": f"{CONSOLE}session/?agent=bench",
    "sessions of an agent with none": f"{CONSOLE}session/?agent=nobody",
    "search by id": f"{CONSOLE}session/?q={key('settled')}",
    "turns": f"{CONSOLE}turn/",
    "turns, parked": f"{CONSOLE}turn/?state=parked",
    "turns, failed lately": f"{CONSOLE}turn/?state=failed&ended=24",
    "a session": f"{CONSOLE}session/{key('session')}/change/",
    "a turn's events": f"{CONSOLE}session/{key('session')}/events/1/",
    "pending calls": f"{CONSOLE}pendingcall/",
    "pending approvals": f"{CONSOLE}pendingcall/?kind__exact=permission",
    "unknown outcomes": f"{CONSOLE}pendingcall/?state=unknown",
    "a pending call": f"{CONSOLE}pendingcall/{key('pending')}/change/",
    "deliveries": f"{CONSOLE}delivery/",
    "conflicts": f"{CONSOLE}delivery/?verdict__exact=conflict",
    "a delivery": f"{CONSOLE}delivery/7/change/",
    "rejected events": f"{CONSOLE}rejectedevent/",
    "runtimes": f"{CONSOLE}runtime/",
    "remote agents": f"{CONSOLE}peer/",
    "outbound callbacks": f"{CONSOLE}outboundcallback/",
    "API sessions": "/api/v1/sessions",
    "API sessions, failed": "/api/v1/sessions?state=failed",
    "API sessions, running": "/api/v1/sessions?state=running",
    "API session": f"/api/v1/sessions/{key('session')}",
    "API events": f"/api/v1/sessions/{key('session')}/events",
    "API messages": f"/api/v1/sessions/{key('session')}/messages",
    "API sessions of an owner": "/api/v1/sessions?owner=1",
    "API usage of an owner": "/api/v1/usage?owner=1",
    "API usage by metadata": "/api/v1/usage?metadata.order=77",
    "API calls": "/api/v1/calls",
    "API calls, pending": "/api/v1/calls?state=pending&kind=deferred",
    "API calls, unknown": "/api/v1/calls?state=unknown",
    "API calls of a session": f"/api/v1/calls?session={key('session')}",
}
SEARCHES = {
    "a word that none has": f"{CONSOLE}session/?q=nothing",
    "a word that one has": f"{CONSOLE}session/?q=77",
    "a word that all have": f"{CONSOLE}session/?q=Branch",
    "a common word and a rare one": f"{CONSOLE}session/?q=build+77",
    "calls by an argument": f"{CONSOLE}pendingcall/?q=77",
    "calls by their tool": f"{CONSOLE}pendingcall/?q=build",
    "deliveries by a word that one has": f"{CONSOLE}delivery/?q=77",
    "deliveries by a word that all have": f"{CONSOLE}delivery/?q=build",
    "turns by a rare word": f"{CONSOLE}turn/?q=77",
    "turns by a word that all have": f"{CONSOLE}turn/?q=build",
    "rejected events by their reason": f"{CONSOLE}rejectedevent/?q=reserved",
    "metadata that one has": f"{CONSOLE}session/?metadata.order=77",
    "metadata that all have": f"{CONSOLE}session/?metadata.tenant=acme",
    "metadata that none has": f"{CONSOLE}session/?metadata.tenant=nobody",
    "API metadata that one has": "/api/v1/sessions?metadata.order=77",
    "API metadata that all have": "/api/v1/sessions?metadata.tenant=acme",
}

RECENT = 600  # at any size these are less than a day old, so that lists of the last 24 hours fill a page
WORK = {"fence": "1", "attempts": "0"}
EVENTS = zlib.compress(json.dumps([{"type": "any", "at": "2026-01-01T00:00Z", "data": {}}] * 10).encode())
OF_SESSION = {"session_id": "md5('session' || n)::uuid"}
OF_ENDED_TURN = {**OF_SESSION, "turn_id": "md5('ended' || n)::uuid"}
TURN = {
    **OF_SESSION,
    "prompt": "'\"Build branch ' || n || ', then tell me how it went.\"'",
    "steps": "2",
    "created_at": "at",
    "started_at": "at",
}
CALL = {
    **WORK,
    "number": "1",
    "kind": "'deferred'",
    "name": "'build'",
    "origin": "'copilot'",
    "arguments": "'{\"key\": \"' || n || '\"}'",
    "approver": "'staff'",
    "request_id": "gen_random_uuid()",
    "tool_call_id": "'\"call_1\"'",
    "token": "'lcb_' || left(md5(random()::text) || md5(n::text), 43)",
    "deadline": "at + interval '60 days'",
    "created_at": "at",
    "started_at": "at",
}
DIGEST = "left(encode(sha256(({})::bytea), 'hex'), 32)"
PROMPT_WORDS = "' build branch ' || n || ' then tell me how it went '"


def entry(number):
    """Those of one session have neighbouring ids, as they do when the engine writes them."""
    return {**OF_SESSION, "id": f"5 * n + {number}"}


# A table, its columns, and which sessions have such a row.
PARKED = [
    (
        "session",
        {
            **WORK,
            "id": "md5('session' || n)::uuid",
            "agent": "'bench'",
            "origin": "'copilot'",
            "metadata": """'{"tenant": "acme", "order": ' || n || '}'""",
            "created_at": "at",
        },
        "",
    ),
    ("turn", {**TURN, "id": "md5('parked' || n)::uuid", "number": "2", "state": "'parked'"}, ""),
    (
        "call",
        {
            **CALL,
            **OF_SESSION,
            "turn_id": "md5('parked' || n)::uuid",
            "id": "md5('pending' || n)::uuid",
            "state": "'pending'",
        },
        "",
    ),
    ("metadatavalue", {**OF_SESSION, "digest": DIGEST.format("""'["tenant", "acme"]'""")}, ""),
    ("metadatavalue", {**OF_SESSION, "digest": DIGEST.format("""'["order", ' || n || ']'""")}, ""),
    ("searchentry", {**entry(0), "turn_id": "md5('parked' || n)::uuid", "words": PROMPT_WORDS}, ""),
    ("searchentry", {**entry(1), "call_id": "md5('pending' || n)::uuid", "words": "' build ' || n || ' '"}, ""),
]
FINISHED = [
    (
        "turn",
        {
            **TURN,
            "id": "md5('ended' || n)::uuid",
            "number": "1",
            "state": "CASE WHEN mod(n, 10) = 0 THEN 'failed' ELSE 'completed' END",
            "output": "'\"It passed.\"'",
            "ended_at": "at",
        },
        "",
    ),
    (
        "call",
        {**CALL, **OF_ENDED_TURN, "id": "md5('settled' || n)::uuid", "state": "'settled'", "handed_over_at": "at"},
        "",
    ),
    (
        "terminalevent",
        {
            "call_id": "md5('settled' || n)::uuid",
            "source": "'callback'",
            "ok": "true",
            "output": "'\"passed\"'",
            "created_at": "at",
        },
        "",
    ),
    (
        "delivery",
        {
            "call_id": "md5('settled' || n)::uuid",
            "verdict": "CASE WHEN mod(n, 10) = 0 THEN 'rejected' ELSE 'accepted' END",
            "reason": "CASE WHEN mod(n, 10) = 0 THEN 'The status working is reserved.' ELSE '' END",
            "dialect": "'envelope'",
            "body": "repeat('body ', 40)",
            "size": "200",
            "received_at": "at",
        },
        "",
    ),
    ("searchentry", {**entry(2), "words": f"' bench acme' || {PROMPT_WORDS}"}, ""),
    ("searchentry", {**entry(3), **OF_ENDED_TURN, "words": "' it passed '"}, ""),
    ("searchentry", {**entry(4), "call_id": "md5('settled' || n)::uuid", "words": "' build ' || n || ' '"}, ""),
    ("checkpoint", {**OF_SESSION, "fence": "1", "piece": "''", "resume_seconds": "0.05", "created_at": "at"}, ""),
    (
        "entry",
        {
            **OF_ENDED_TURN,
            "kind": "(ARRAY['model_request', 'reply', 'usage'])[mod(step, 3) + 1]",
            "data": "'{\"text\": \"' || repeat('word ', 20) || '\"}'",
            "input_tokens": "100",
            "output_tokens": "10",
            "created_at": "at",
        },
        ", generate_series(1, 10) step ORDER BY n",
    ),
    ("eventbatch", {**OF_ENDED_TURN, "fence": "1", "is_kept": "true", "packed": f"'\\x{EVENTS.hex()}'"}, ""),
    (
        "outboundcallback",
        {
            **WORK,
            "turn_id": "md5('ended' || n)::uuid",
            "state": "'delivered'",
            "url": "'https://caller.example/eve/v1/callback/' || n",
            "call_id": "n",
            "subagent_name": "'bench'",
            "dialects": "'[\"turn\"]'",
            "protocol_name": "'eve'",
            "created_at": "at",
        },
        "WHERE mod(n, 10) = 1",
    ),
]
# For each column that needs a value, an empty one of its type.
EMPTY_VALUES = """
    SELECT column_name, CASE WHEN data_type IN ('text', 'character varying') THEN $$''$$
                             WHEN data_type = 'boolean' THEN 'false' ELSE '0' END
    FROM information_schema.columns WHERE table_name = %s AND is_nullable = 'NO' AND is_identity = 'NO'
"""


def fill(database, sessions, *, finished_turns=True):
    """`database` is a cursor, or a psycopg connection, outside any transaction."""
    span = f"CASE WHEN n > {sessions - RECENT} THEN interval '1 day' ELSE interval '30 days' END"
    moments = f"SELECT n, now() - {span} * (1 - n / {sessions}.0) AS at FROM generate_series(1, {sessions}) n"
    database.execute("SET session_replication_role = replica")  # no checks of foreign keys
    for table, columns, which in PARKED + FINISHED * finished_turns:
        columns = dict(database.execute(EMPTY_VALUES, [f"sessions_app_{table}"]).fetchall()) | columns
        names, values = ", ".join(columns), ", ".join(columns.values())
        database.execute(f"INSERT INTO sessions_app_{table} ({names}) SELECT {values} FROM ({moments}) s {which}")
    database.execute(f"ALTER TABLE sessions_app_searchentry ALTER id RESTART WITH {5 * (sessions + 1)}")
    for statement in ("RESET session_replication_role", "VACUUM ANALYZE", "CHECKPOINT"):
        database.execute(statement)
