"""Following a delegated turn, as the statuses that its caller is told."""

from dataclasses import replace

from django.utils import timezone

from sdk_bridge.remote import Outcome
from sdk_bridge.reports import Phase, Report, Status
from sessions_app.engine.pubsub.mailboxes import channel_of
from sessions_app.engine.streams.loop import FollowingLoop
from sessions_app.models import Turn

from .reports import report_with, statuses_of


class StatusFollower(FollowingLoop[Report]):
    """Yields a turn's report, and then another for each later status, however briefly that lasted."""

    silence_seconds = 3.0  # httpx, which the official client uses, gives up after 5 by default

    def __init__(self, turn: Turn, history_length: int | None, *, until_asked: bool) -> None:
        statuses = statuses_of(turn)
        self.first = self._last = report_with(turn, statuses[-1], history_length)
        self._known, self._until_asked = {status.key for status in statuses}, until_asked
        super().__init__(channel_of(turn.session), self.first)

    def ends_with(self, report: Report) -> bool:
        return bool(report.status.outcome) or (self._until_asked and report.status.phase is Phase.ASKING)

    @property
    def has_ended(self) -> bool:
        return self.ends_with(self._last)

    def read_rows(self) -> list[Report]:
        if turn := Turn.objects.filter(pk=self.first.turn_id).first():
            statuses = statuses_of(turn)
        else:
            statuses = [
                Status(Phase.FAILED, timezone.now(), "Its session has been deleted.", outcome=Outcome(False, None))
            ]
        new = [status for status in statuses[:-1] if status.key not in self._known]
        if self._until_asked:  # a question that someone else has answered by now must not end it
            new = [status for status in new if status.phase is not Phase.ASKING]
        if new or statuses[-1] != self._last.status:
            new.append(statuses[-1])
        self._known.update(status.key for status in statuses)
        reports = [replace(self.first, status=status) for status in new]
        self._last = reports[-1] if reports else self._last
        return reports
