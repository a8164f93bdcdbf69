from datetime import timedelta
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser

from sessions_app.engine.prune import count_prunable, prune
from sessions_app.models import database_now
from sessions_app.text.formatting import counted


class Command(BaseCommand):
    help = "Delete Layover sessions whose last turn ended long ago. Open work is never touched."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--days", type=float, default=90, help="how long ago, at least (default: %(default)s)")
        parser.add_argument("--batch-size", type=int, default=100, help="sessions a transaction (default: %(default)s)")
        parser.add_argument("--dry-run", action="store_true", help="only count")

    def handle(self, *args: Any, days: float, batch_size: int, dry_run: bool, **options: Any) -> None:
        if not 0 <= days <= 36500 or batch_size < 1:
            raise CommandError("--days must be from 0 to 36500, and --batch-size at least 1.")
        before = database_now() - timedelta(days=days)
        count = count_prunable(before) if dry_run else sum(prune(before, batch_size))
        verb = "Would delete" if dry_run else "Deleted"
        self.stdout.write(f"{verb} {counted(count, 'session')} that ended before {before:%Y-%m-%d %H:%M %Z}.")
