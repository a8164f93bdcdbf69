"""One refund: it parks, its server is killed, it is approved, and it completes on a new server."""

import json
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

from tests.support.deployment import Deployment, kill

PROMPT = "Refund 1200 cents on order 7."
ARGUMENTS = {"order_id": 7, "cents": 1200}
PATIENCE_SECONDS = 300


class Failed(Exception):
    pass


def play(model, **provider):
    """Returns the model's answer."""
    environment = {"LAYOVER_AGENTS": "tests.live.agents", "LIVE_MODEL": model, "LIVE_PROVIDER": json.dumps(provider)}
    environment |= {"LAYOVER_OUTAGE_SECONDS": 30, "DATABASE_URL": "", "REDIS_URL": ""}
    with (
        tempfile.TemporaryDirectory(prefix="layover-live-") as folder,
        Deployment(Path(folder), SimpleNamespace(url=provider["base_url"]), **environment) as site,
    ):
        server = site.serve()
        session = site.api.post("sessions", json={"agent": "support", "prompt": PROMPT}).raise_for_status().json()["id"]
        calls = _turn_after(site, session, ["queued", "running"], expect="parked")["calls"]
        if (made := [(call["name"], call["arguments"]) for call in calls]) != [("refund", ARGUMENTS)]:
            raise Failed(f"The model made the calls {made}.")
        if site.starts():
            raise Failed("The handler ran before its approval.")
        kill(server)
        site.serve()
        site.api.post(f"calls/{calls[0]['id']}/approve").raise_for_status()
        answer = _turn_after(site, session, ["parked", "running"], expect="completed")["output"]
        if site.starts() != [{"tool": "refund", **ARGUMENTS}] or not answer:
            raise Failed(f"The handler's runs were {site.starts()}, and the answer was {answer!r}.")
        return answer


def _turn_after(site, session, states, expect):
    give_up = time.monotonic() + PATIENCE_SECONDS
    while (turn := site.turn(session))["state"] in states and time.monotonic() < give_up:
        time.sleep(0.2)
    if turn["state"] != expect:
        raise Failed(
            f"The turn is {turn['state']}, and not {expect}. {turn['error'] or turn['output'] or turn['calls']}"
        )
    return turn
