"""Starts Pydantic AI on DBOS beside a Layover, on the same PostgreSQL and model, and sends it turns."""

import sys
import time

from tests.support.network import free_port, is_listening
from tests.support.waiting import eventually

from ..model import prompt_for
from ..rig import Sender

NAME = "Pydantic AI on DBOS"


class DurableAgent:
    def __init__(self, layover):
        self._port, self._model = free_port(), layover.model
        url = layover.postgres.new_database().replace("postgres:", "postgresql:")
        command = sys.executable, "-m", "benchmarks.peers.durable_agent", str(self._port)
        process = layover.site.spawn(*command, DATABASE_URL=url)
        eventually(lambda: is_listening(self._port) or process.poll() is not None, what=NAME)
        assert process.poll() is None, layover.site.log
        self.pids = [process.pid, layover.postgres.process.pid]

    def look_up(self):
        prompt, key = prompt_for("lookup")
        assert Sender(self._port).post("/turns", {"prompt": prompt}, 200) == f"found {key}"

    def park(self):
        prompt, key = prompt_for("build")
        Sender(self._port).post(f"/park/{key}", {"prompt": prompt}, 200)
        return key

    def resume(self, key):
        """Seconds from posting the result to the model's next request. It also waits for the turn's end."""
        sender, began = Sender(self._port), time.monotonic()
        sender.post(f"/results/{key}", f"built {key}", 202)
        heard_at = self._model.heard_at(key)
        assert sender.post(f"/answers/{key}", None, 200) == f"built {key}"
        return heard_at - began
