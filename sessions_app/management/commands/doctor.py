import threading
from collections.abc import Callable
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser

from sdk_bridge.mcp.pool import close_connections
from sessions_app.management import session_options, watch_option
from sessions_app.management.diagnosis import diagnoses
from sessions_app.models import Session
from sessions_app.redaction import error_without_secrets, redaction_scope
from sessions_app.text.formatting import counted, plain

SLOW_SECONDS = 5


class Command(BaseCommand):
    help = "Check everything that Layover needs, and say how to mend what is wrong."
    requires_system_checks = []  # they are the first diagnosis

    def add_arguments(self, parser: CommandParser) -> None:
        watch_option.add_to(parser)
        session_options.add_to(parser)

    def handle(self, *args: Any, watch: str | None, metadata: Any, owner: str | None, **options: Any) -> None:
        with watch_option.declared(watch), redaction_scope():
            try:
                self.diagnose(session_options.sample_session(metadata, owner))
            finally:
                close_connections()

    def diagnose(self, sample: Session | None) -> None:
        faults = 0
        for subject, diagnose, remedy in diagnoses(sample):
            try:
                self.stdout.write(f"ok    {subject}: {plain(self.with_word_if_slow(subject, diagnose))}")
            except Exception as error:
                faults += 1
                cause = str(error) if subject == "settings" else error_without_secrets(str(error))
                self.stdout.write(f"FAIL  {subject}: {plain(cause).strip()}\n      {remedy}".rstrip(), self.style.ERROR)
                if subject == "settings":
                    break  # everything else reads them
        if faults:
            raise CommandError(f"{counted(faults, 'check')} failed.")

    def with_word_if_slow(self, subject: str, diagnose: Callable[[], str]) -> str:
        word = threading.Timer(SLOW_SECONDS, self.stderr.write, [f"...   {subject}: waiting for an answer", str])
        word.start()
        try:
            return diagnose()
        finally:
            word.cancel()
