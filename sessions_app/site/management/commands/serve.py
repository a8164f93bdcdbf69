from typing import Any

from django.contrib.auth import get_user_model
from django.core.management import BaseCommand, CommandParser

from sessions_app import registry
from sessions_app.site.server import WORKER_THREADS, Server


class Command(BaseCommand):
    help = "Migrate, then run the admin, the API and a Celery worker in one process."
    requires_system_checks = []  # they run once the address is known

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
        parser.add_argument("--port", type=int, default=8000, help="0 picks a free one (default: %(default)s)")
        parser.add_argument("--threads", type=int, default=WORKER_THREADS, help="the worker's (default: %(default)s)")
        parser.add_argument("--no-worker", action="store_true", help="leave the work to `celery worker` processes")

    def handle(self, *args: Any, host: str, port: int, threads: int, no_worker: bool, **options: Any) -> None:
        server = Server(host, port)
        self.check()
        server.prepare(self.say, worker=not no_worker)
        server.run(lambda: self.announce(server.url), 0 if no_worker else max(threads, 2))

    def announce(self, url: str) -> None:
        agents = ", ".join(agent.name for agent in registry.declared())
        self.say(f"Layover is serving at {url}/admin/sessions_app/")
        self.say(f"Agents: {agents}" if agents else "No agents are declared. Name their modules in LAYOVER_AGENTS.")
        if not get_user_model().objects.exists():
            self.say("Nobody can log in yet. Run `layover createsuperuser`.")

    def say(self, text: str) -> None:
        self.stdout.write(text)
        self.stdout.flush()
