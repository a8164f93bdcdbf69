from typing import Any

from django.contrib.auth import get_user_model
from django.core.management import BaseCommand, CommandError, CommandParser

from sessions_app.declarations import registry
from sessions_app.management import watch_option
from sessions_app.site.celery import WORKER_THREADS
from sessions_app.site.server import Server


class Command(BaseCommand):
    help = "Migrate, then run the admin, the API and a Celery worker in one process."
    requires_system_checks = []  # they run once the address is known

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
        parser.add_argument("--port", type=int, default=8000, help="0 picks a free one (default: %(default)s)")
        parser.add_argument("--threads", type=int, default=WORKER_THREADS, help="the worker's (default: %(default)s)")
        parser.add_argument("--no-worker", action="store_true", help="leave the work to `celery worker` processes")
        watch_option.add_to(parser)

    def handle(self, *args: Any, watch: str | None, no_worker: bool, **options: Any) -> None:
        if watch is not None and no_worker:
            raise CommandError("--watch needs this process's worker. For others, declare a CopilotServer in agents.py.")
        with watch_option.declared(watch):
            server = Server(options["host"], options["port"])
            self.check()
            server.prepare(self.say, worker=not no_worker)
            server.run(lambda: self.announce(server.url), 0 if no_worker else max(options["threads"], 2))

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
