import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser
from django.db import DatabaseError

from sessions_app import engine
from sessions_app.declarations.attachments import MAX_BYTES, Attachment
from sessions_app.declarations.system_checks import reasons_not_to_work
from sessions_app.engine.calls.origin import kind_of
from sessions_app.engine.requirements import live_workers
from sessions_app.engine.wake import WakeUp
from sessions_app.engine.worker import Worker
from sessions_app.engine.worker.sweeper import sweep
from sessions_app.management import session_options
from sessions_app.management.draft_printer import DraftPrinter
from sessions_app.models import Call, Turn
from sessions_app.origins.copilot.origin import Runtimes
from sessions_app.text.formatting import plain

POLL_SECONDS = 0.2
LINE_CHARACTERS = 300


class Command(BaseCommand):
    help = "Start a Layover session and follow its turn. The answer goes to standard output, and the rest to error."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("agent")
        parser.add_argument("prompt")
        parser.add_argument("--attach", action="append", default=[], metavar="FILE", help="Repeat it for each file.")
        session_options.add_to(parser)

    def handle(self, *args: Any, agent: str, prompt: str, metadata: Any, owner: str | None, **options: Any) -> None:
        attachments = [_attachment(Path(each)) for each in options["attach"]]
        try:
            alone = not live_workers()
        except DatabaseError as error:
            raise CommandError(f"Cannot use the database. Has `migrate` been run? {error}") from None
        if alone and (reasons := reasons_not_to_work()):
            raise CommandError("\n".join(["No worker is running, and this process cannot stand in:", *reasons]))
        try:
            session = engine.start_session(agent, prompt, metadata=metadata, owner=owner, attachments=attachments)
        except engine.LayoverError as error:
            raise CommandError(str(error)) from None
        turn = session.turns.get()
        self.printer = DraftPrinter(turn, self.write_now)
        self.tell(f"Session {turn.session_id}" + (". No worker is running, so this process does the work." * alone))
        for file in turn.attachments.exclude(left_out=""):
            self.tell(f"  {file.name}: {file.left_out}")
        stand_in = Worker()
        try:
            turn = self.follow(turn, stand_in if alone else None)
        except KeyboardInterrupt:
            raise CommandError("Stopped following. The turn is not cancelled.", returncode=130) from None
        finally:
            stand_in[Runtimes].close()
        self.printer.wait_for_end()
        if turn.state != Turn.State.COMPLETED:
            raise CommandError(plain(f"The turn is {turn.state}. {turn.error}"))
        if not (self.stdout.isatty() and self.stderr.isatty() and self.printer.last_text == turn.output):
            self.stdout.write(plain(turn.output))

    def follow(self, turn: Turn, stand_in: Worker | None) -> Turn:
        told: set[object] = set()
        while True:
            turn = Turn.objects.select_related("session").get(pk=turn.pk)
            for key, line in _progress_lines(turn):
                if key not in told:
                    told.add(key)
                    self.tell(line)
            if turn.ended_at:
                return turn
            time.sleep(POLL_SECONDS)
            if stand_in:
                sweep(partial(_do_here, stand_in))

    def tell(self, line: str) -> None:
        self.printer.say(plain(line).replace("\n", " ")[:LINE_CHARACTERS] + "\n")

    def write_now(self, text: str) -> None:
        self.stderr.write(text, style_func=str, ending="")
        self.stderr.flush()


def _attachment(path: Path) -> Attachment:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise CommandError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise CommandError(f"{path} is over the limit of {MAX_BYTES:,} bytes.")
    return Attachment(path.name, data)


def _progress_lines(turn: Turn) -> Iterator[tuple[object, str]]:
    """Yield a key and a line for each call's start and end, and for a failed attempt.

    The calls of child sessions are included, since they may need a person.
    """
    below = Call.objects.filter(session__root=turn.session_id).order_by("created_at")
    for call in (*turn.calls.select_related("terminal_event"), *below.select_related("terminal_event")):
        subject = dict(kind_of(call).words.subject(call)) or call.arguments
        yield call.pk, f"  {call.name} {kind_of(call).words.opening} (call {call.pk}): {plain(subject)}"
        if call.state in (Call.State.UNKNOWN, Call.State.SETTLED):
            output = None if call.is_open else call.terminal_event.output
            yield (call.pk, call.state), f"  {call.name}: {call.status} {plain(output)}"
    if error := turn.session.last_error:
        yield error, f"  Trying again: {error}"


def _do_here(worker: Worker, wake_ups: Iterable[WakeUp]) -> bool:
    """Do the wake-ups' work in this process. Return False, for "not sent", so that the sweeper notes no wake-up."""
    for task, row_id in wake_ups:
        worker.perform(task, row_id)
    return False
