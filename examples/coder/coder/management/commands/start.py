import os
import threading
from typing import Any

from django.contrib.auth.models import Group, User
from django.core.management import BaseCommand, CommandParser, call_command
from django.db import transaction

from coder.stand_ins.ci import run_builds
from coder.stand_ins.model import scripted_model
from sessions_app import engine

USERNAME, PASSWORD = "operator", "coder"


class Command(BaseCommand):
    help = "Add an operator and a first session, and serve the console."
    requires_system_checks = []  # `serve` runs them

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--port", type=int, default=8000)

    def handle(self, *args: Any, port: int, **options: Any) -> None:
        call_command("migrate", verbosity=0)
        if not User.objects.exists():
            with transaction.atomic():
                call_command("create_groups")
                operator = User.objects.create_user(USERNAME, password=PASSWORD, is_staff=True)
                operator.groups.add(Group.objects.get(name="Layover operator"))
                engine.start_session("coder", "A test fails. Mend it.")
        threading.Thread(target=run_builds, daemon=True).start()
        if "MODEL_URL" not in os.environ:
            os.environ["MODEL_URL"] = scripted_model().url
        self.stdout.write(f"Log in at http://127.0.0.1:{port}/ as {USERNAME}, with the password {PASSWORD}.")
        call_command("serve", port=port)
