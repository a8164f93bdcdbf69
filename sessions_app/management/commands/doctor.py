from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser

from sdk_bridge.mcp.pool import close_connections
from sessions_app.formatting import counted, plain
from sessions_app.management import watch_option
from sessions_app.management.diagnosis import diagnoses
from sessions_app.redaction import without_secrets


class Command(BaseCommand):
    help = "Check everything that Layover needs, and say how to mend what is wrong."
    requires_system_checks = []  # they are the first diagnosis

    def add_arguments(self, parser: CommandParser) -> None:
        watch_option.add_to(parser)

    def handle(self, *args: Any, watch: str | None, **options: Any) -> None:
        with watch_option.declared(watch):
            try:
                self.diagnose()
            finally:
                close_connections()

    def diagnose(self) -> None:
        faults = 0
        for subject, diagnose, remedy in diagnoses():
            try:
                self.stdout.write(f"ok    {subject}: {plain(diagnose())}")
            except Exception as error:
                faults += 1
                cause = str(error) if subject == "settings" else without_secrets(str(error))
                self.stdout.write(f"FAIL  {subject}: {plain(cause).strip()}\n      {remedy}".rstrip(), self.style.ERROR)
                if subject == "settings":
                    break  # everything else reads them
        if faults:
            raise CommandError(f"{counted(faults, 'check')} failed.")
