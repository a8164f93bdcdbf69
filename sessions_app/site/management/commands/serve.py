import os
import re
from typing import Any

from django.contrib.auth import get_user_model
from django.core.management import BaseCommand, CommandError, CommandParser

from sdk_bridge.copilot.watch.link import host_and_port
from sessions_app import registry
from sessions_app.agents import CopilotServer
from sessions_app.site.server import WORKER_THREADS, Server

TOKEN_VARIABLE = "COPILOT_CONNECTION_TOKEN"


class Command(BaseCommand):
    help = "Migrate, then run the admin, the API and a Celery worker in one process."
    requires_system_checks = []  # they run once the address is known

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
        parser.add_argument("--port", type=int, default=8000, help="0 picks a free one (default: %(default)s)")
        parser.add_argument("--threads", type=int, default=WORKER_THREADS, help="the worker's (default: %(default)s)")
        parser.add_argument("--no-worker", action="store_true", help="leave the work to `celery worker` processes")
        parser.add_argument(
            "--watch", metavar="HOST:PORT", help=f"a Copilot server, whose token is in {TOKEN_VARIABLE}"
        )

    def handle(self, *args: Any, watch: str | None, no_worker: bool, **options: Any) -> None:
        if watch is not None and no_worker:
            raise CommandError("--watch needs this process's worker. For others, declare a CopilotServer in agents.py.")
        with registry.registered(*([] if watch is None else [watched_server(watch)])):
            self.serve(options["host"], options["port"], 0 if no_worker else max(options["threads"], 2))

    def serve(self, host: str, port: int, threads: int) -> None:
        server = Server(host, port)
        self.check()
        server.prepare(self.say, worker=bool(threads))
        server.run(lambda: self.announce(server.url), threads)

    def announce(self, url: str) -> None:
        self.say(f"Layover is serving at {url}/admin/sessions_app/")
        if agents := ", ".join(agent.name for agent in registry.declared()):
            self.say(f"Agents: {agents}")
        for server in registry.servers():
            self.say(f"{'Steering' if server.steer else 'Watching'} {server.name} at {server.address}")
        if not registry.declarations():
            self.say("No agents are declared. Name their modules in LAYOVER_AGENTS.")
        if not get_user_model().objects.exists():
            self.say("Nobody can log in yet. Run `layover createsuperuser`.")

    def say(self, text: str) -> None:
        self.stdout.write(text)
        self.stdout.flush()


def watched_server(address: str) -> CopilotServer:
    """Named after its address, such as localhost-4321."""
    try:
        host, port = host_and_port(address)
    except ValueError as error:
        raise CommandError(f"--watch: {error}") from None
    name = f"{re.sub('[^a-z0-9_]+', '-', host.lower())[:58]}-{port}"
    return CopilotServer(name, address=address, token=os.environ.get(TOKEN_VARIABLE, ""))
