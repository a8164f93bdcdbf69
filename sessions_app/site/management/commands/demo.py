import signal
import threading
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import BaseCommand, CommandError, CommandParser

from sdk_bridge.copilot.errors import BridgeError
from sessions_app.declarations import registry
from sessions_app.site.data_folder import kept_secret
from sessions_app.site.server import Server

if TYPE_CHECKING:
    from sessions_app.site.demo.story import Story

USERNAME = "layover-demo"


class Command(BaseCommand):
    help = "Serve demo agents on the real Copilot runtime, with a scripted model and no account."
    requires_system_checks = []  # they run once the address is known
    fault: str | None = "It was stopped before the end."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
        parser.add_argument("--port", type=int, help="default: 8000, or a free one with --check")
        parser.add_argument("--check", action="store_true", help="run the story to its end, and exit 0 or 1")

    def handle(self, *args: Any, host: str, port: int | None, check: bool, **options: Any) -> None:
        settings.LAYOVER["AGENTS"] = "sessions_app.site.demo.agents"
        settings.SITE_HEADER = "Layover demo · the model is scripted"
        server = Server(host, port if port is not None else 0 if check else 8000)
        self.check()
        server.prepare(self.say)
        self.say("Layover demo. The Copilot runtime is real; the model is scripted.")
        from sessions_app.site.demo.service import Service  # not for `layover help`: it starts the model
        from sessions_app.site.demo.story import Story

        try:
            service = Service()
        except BridgeError as error:
            raise CommandError(str(error)) from None
        arguments = Story(self.say, service), server.url, check
        with registry.registered(service.declaration):
            server.run(threading.Thread(target=self.tell, args=arguments, daemon=True).start)
        if check and self.fault:
            raise CommandError(f"The demo check failed. {self.fault}")

    def tell(self, story: "Story", url: str, check: bool) -> None:
        try:
            if not check:
                self.say(f"\n  Admin:    {url}/admin/sessions_app/\n  Username: {USERNAME}\n  Password: {login()}\n")
            story.begin()
            if check:
                story.finish()
                self.say("The demo check passed.")
            else:
                self.say(f"\nA refund waits for your approval: {url}/admin/sessions_app/pendingcall/")
                self.say("So does a session of another program, on the watched server devtools.")
                self.say("A child session has asked you a question, and another turn sleeps and waits for an event.")
                self.say(f"A turn is parked on a build. This resumes it:\n\n{story.curl()}\n\nCtrl-C stops the demo.")
            self.fault = None
        except Exception as error:
            self.fault = str(error)
            if not check:
                self.stderr.write(f"The story went wrong. {error}")
        if check:
            signal.raise_signal(signal.SIGTERM)

    def say(self, text: str) -> None:
        self.stdout.write(text + "\n")
        self.stdout.flush()


def login() -> str:
    password = kept_secret("demo_password", random_bytes=12)
    user, _ = User.objects.get_or_create(username=USERNAME, defaults={"is_staff": True, "is_superuser": True})
    if not user.check_password(password):
        user.set_password(password)
        user.save()
    return password
