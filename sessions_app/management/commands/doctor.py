from typing import Any

from django.core.management import BaseCommand, CommandError

from sessions_app.management.diagnosis import examinations
from sessions_app.phrases import counted, plain
from sessions_app.redaction import without_secrets


class Command(BaseCommand):
    help = "Check everything that Layover needs, and say how to mend what is wrong."
    requires_system_checks = []  # they are the first examination

    def handle(self, *args: Any, **options: Any) -> None:
        faults = 0
        for subject, examine, remedy in examinations():
            try:
                self.stdout.write(f"ok    {subject}: {plain(examine())}")
            except Exception as error:
                faults += 1
                cause = str(error) if subject == "settings" else without_secrets(str(error))
                self.stdout.write(f"FAIL  {subject}: {plain(cause).strip()}\n      {remedy}".rstrip(), self.style.ERROR)
                if subject == "settings":
                    break  # everything else reads them
        if faults:
            raise CommandError(f"{counted(faults, 'check')} failed.")
