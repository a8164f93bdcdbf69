"""How the web server treats a connection."""

import json
from typing import Any

from waitress.channel import HTTPChannel
from waitress.task import ErrorTask

from sessions_app.api.bodies import TooLarge


class Refusal(ErrorTask):
    """The server's own, in JSON like Layover's."""

    request: Any

    def execute(self) -> None:
        error = self.request.error
        message = str(TooLarge()) if error.code == TooLarge.status_code else f"{error.reason}: {error.body}"
        body = json.dumps({"ok": False, "error": message}).encode()
        self.status, self.content_length = f"{error.code} {error.reason}", len(body)
        self.response_headers = [("Content-Type", "application/json"), ("Connection", "close")]
        self.close_on_finish = True
        self.write(body)


class Channel(HTTPChannel):
    error_task_class = Refusal

    def handle_write(self) -> None:
        """Wait for a thread that is sending. Otherwise the main loop spins, on the GIL that the thread needs."""
        with self.outbuf_lock:
            super().handle_write()
