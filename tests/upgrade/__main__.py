"""Run the released commit, park a turn on each kind of call, kill the server, and store its rows."""

import json
import socket
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from sdk_bridge.testing import ScriptedModel
from tests.support import clis
from tests.support.deployment import RELEASE_1, ROOT, Deployment, kill, released_code
from tests.support.network import keep_to_loopback
from tests.support.waiting import eventually

from . import turns
from .database import FILE, PORT


def is_at_rest(site):
    states = sorted(session["state"] for session in site.api.get("sessions").json()["results"])
    busy = [call["state"] for call in site.api.get("calls?kind=deferred").json()["results"]] != ["pending"] * 3
    return states == ["completed", *["parked"] * (len(turns.SCRIPTS) - 1)] and len(site.starts()) == 6 and not busy


clis.cli()
keep_to_loopback()
with tempfile.TemporaryDirectory(prefix="layover-") as scratch, ScriptedModel() as model:
    release = released_code(Path(scratch, "release"))
    turns.script(model)
    with Deployment(Path(scratch, "site"), model, code=release, port=PORT, LAYOVER_LEASE_SECONDS=4) as site:
        server = site.serve()
        for prompt in turns.SCRIPTS.keys() - {turns.DELEGATED}:
            site.api.post("sessions", json={"agent": "worker", "prompt": prompt}).raise_for_status()
        eventually(lambda: is_at_rest(site))
        kill(server)
        rows = json.loads(site.manage("dumpdata", "sessions_app").replace(f'"{socket.gethostname()}:', '"host:'))
        head = {"commit": RELEASE_1, "written_at": datetime.now(UTC).isoformat()}
        head["jobs"] = [{key: job[key] for key in ("value", "call", "url")} for job in site.starts("build")]
lines = ",\n".join(json.dumps(row) for row in rows)
FILE.write_text(f'{json.dumps(head, indent=1)[:-2]},\n "rows": [\n{lines}\n]}}\n')
print(f"Wrote {len(rows)} rows to {FILE.relative_to(ROOT)}.")
